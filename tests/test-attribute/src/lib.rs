//! The `#[test]` attribute of the end-to-end tests, which registers a function with `tests/e2e/harness.rs`.

use proc_macro::{TokenStream, TokenTree};

/// Registers a function as a test. `#[ignore = "reason"]` works as it does with the standard attribute.
#[proc_macro_attribute]
pub fn test(_arguments: TokenStream, function: TokenStream) -> TokenStream {
    let mut tokens: Vec<TokenTree> = function.into_iter().collect();
    let ignore_reason = match take_ignore_attribute(&mut tokens) {
        Some(literal) => format!("Some({literal})"),
        None => "None".to_owned(),
    };
    let name = function_name(&tokens);
    let registration = format!(
        "::inventory::submit! {{
            crate::harness::Test {{
                path: concat!(module_path!(), \"::{name}\"),
                ignore_reason: {ignore_reason},
                function: {name},
            }}
        }}"
    );
    let mut output = TokenStream::from_iter(tokens);
    output.extend(registration.parse::<TokenStream>().unwrap());
    output
}

fn function_name(tokens: &[TokenTree]) -> String {
    let keyword = tokens.iter().position(|token| is_identifier(token, "fn"));
    tokens[keyword.expect("#[test] belongs on a function") + 1].to_string()
}

/// Removes `#[ignore = "reason"]`, and returns the reason as a string literal.
fn take_ignore_attribute(tokens: &mut Vec<TokenTree>) -> Option<String> {
    for index in 1..tokens.len() {
        let [TokenTree::Punct(hash), TokenTree::Group(brackets)] = &tokens[index - 1..=index]
        else {
            continue;
        };
        let mut words = brackets.stream().into_iter();
        if *hash == '#' && words.next().is_some_and(|word| is_identifier(&word, "ignore")) {
            let reason = words.last().expect("give a reason: #[ignore = \"...\"]");
            tokens.drain(index - 1..=index);
            return Some(reason.to_string());
        }
    }
    None
}

fn is_identifier(token: &TokenTree, name: &str) -> bool {
    matches!(token, TokenTree::Ident(identifier) if identifier.to_string() == name)
}

//! The custom sections of a Wasm file.

use gaugelet_sandbox::MANIFEST_SECTION;
use wasmparser::{CustomSectionReader, Parser, Payload};

const CUSTOM_SECTION_ID: u8 = 0;

/// Whether a bindings generator has left a description of the module's WIT world in it.
pub fn describes_its_world(module: &[u8]) -> bool {
    custom_sections(module).any(|section| section.name().starts_with("component-type"))
}

/// Makes `text` the component's only manifest, whatever an earlier build left in it.
pub fn set_manifest(component: &mut Vec<u8>, text: &str) {
    let manifests: Vec<_> = custom_sections(component)
        .filter(|section| section.name() == MANIFEST_SECTION)
        .map(|section| section.data_offset()..section.data_offset() + section.data().len())
        .collect();
    if matches!(&manifests[..], [only] if component[only.clone()] == *text.as_bytes()) {
        return;
    }
    // Old manifests and their names are blanked in place. Removing one would change the size of every module around it.
    for data in manifests {
        component[data.start - MANIFEST_SECTION.len()..data.end].fill(b' ');
    }
    let name = [&leb128(MANIFEST_SECTION.len()), MANIFEST_SECTION.as_bytes()].concat();
    component.push(CUSTOM_SECTION_ID);
    component.extend(leb128(name.len() + text.len()));
    component.extend(name);
    component.extend(text.as_bytes());
}

fn custom_sections(wasm: &[u8]) -> impl Iterator<Item = CustomSectionReader<'_>> {
    Parser::new(0).parse_all(wasm).map_while(Result::ok).filter_map(|payload| match payload {
        Payload::CustomSection(section) => Some(section),
        _ => None,
    })
}

/// Padded to five bytes, as the format allows. The high bit of a byte says that another follows.
fn leb128(number: usize) -> [u8; 5] {
    let mut bytes = [0, 7, 14, 21, 28].map(|shift| (number >> shift) as u8 | 0x80);
    bytes[4] &= 0x7f;
    bytes
}

// A plugin with no SDK, no bindings and no C library: wit/plugin.wit, by the canonical ABI.
//
//     clang --target=wasm32 -O2 -nostdlib -Wl,--no-entry -o module.wasm plugin.c
//     gaugelet plugin build --module module.wasm
typedef unsigned int u32;
typedef unsigned long long u64;

#define IMPORT(interface, name) \
    __attribute__((import_module("gaugelet:plugin/" interface "@1.0.0"), import_name(name)))
#define EXPORT(name) __attribute__((export_name("gaugelet:plugin/guest@1.0.0#" name)))
#define TEXT(literal) literal, sizeof literal - 1

typedef struct { const void *start; u32 length; } list;
// With an error, `value` is its text. Without, it holds the ids, if there are any.
typedef struct { unsigned char is_error; u32 value[2]; } result;
typedef struct { u64 read_at_nanos; list workloads, key_bytes, key_ends; } rows;
typedef struct { unsigned short status; list content_type, body; } response;

IMPORT("readings", "subscribe") void subscribe(const char *, u32, const char *, u32, result *);
IMPORT("readings", "read-rows") void read_rows(u32 table, rows *);
IMPORT("metrics", "declare-gauge") void declare_gauge(const char *, u32, const char *, u32, result *);
IMPORT("metrics", "define-labels") void define_labels(u32 slot, const list *, u32);
IMPORT("metrics", "emit") void emit(u32 family, const u32 *slots, u32, const double *values, u32);

// The host asks here for room for what it hands over. Nothing outlives a call, so each collection starts afresh.
extern char __heap_base[];
static char *unused = __heap_base;

__attribute__((export_name("cabi_realloc"))) void *allocate(void *old, u32 old_size, u32 align, u32 size) {
    char *start = (char *)(((u32)unused + 7) & ~7u);
    unused = start + size;
    while ((u32)unused > __builtin_wasm_memory_size(0) * 65536)
        if (__builtin_wasm_memory_grow(0, 1) == -1) __builtin_trap();
    return start;
}

static u32 table, family;
static const u32 no_labels = 0;
static result outcome;

EXPORT("configure") result *configure(const char *settings, u32 length) {
    subscribe(TEXT("process:list"), TEXT("state"), &outcome);
    if (outcome.is_error) return &outcome;
    table = outcome.value[0];
    declare_gauge(TEXT("process_count_processes"), TEXT("Processes on the machine."), &outcome);
    family = outcome.value[0];
    define_labels(no_labels, 0, 0);
    return &outcome;
}

EXPORT("collect") result *collect(u32 reasons, u64 unix_nanos, u64 monotonic_nanos) {
    unused = __heap_base;
    rows processes;
    read_rows(table, &processes);
    double count = processes.workloads.length;
    // No row at all is a missing reading, and never a zero.
    if (count > 0) emit(family, &no_labels, 1, &count, 1);
    return &outcome;
}

// Never called, since the manifest has no routes.
EXPORT("respond") response *respond(const char *path, u32 path_length, const char *query, u32 query_length) {
    static response not_found = {404};
    return &not_found;
}

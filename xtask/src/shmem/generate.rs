//! Writes OpenSHMEM's headers, and the C source of its routines.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use cbindgen::{Config, EnumConfig, Language, RenameRule, Style};
use xshell::Shell;

use super::routines::{self, Routine, Type};
use crate::workspace;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The operations that the runtime is told of. Any other `op=` only spells a name.
const RUNTIME_OPS: [&str; 11] =
    ["fetch", "set", "compare_swap", "add", "and", "or", "xor", "max", "min", "sum", "prod"];

/// The headers go to `include`, and `routines.c` and what it needs to `source`.
pub fn write(sh: &Shell, include: &Path, source: &Path) -> Result<()> {
    let read = |name: &str| sh.read_file(Path::new("shmem/c").join(name));
    let (types, templates) = (read("types.txt")?, read("routines.in")?);
    let table = Type::table(&types)?;
    let routines = routines::expand(&templates, &table)?;
    let inline_templates = read("inline.in")?;
    let inline = routines::expand(&inline_templates, &table)?;
    let inline_definitions = String::from_iter(inline.iter().map(inline_definition));
    let inline_header = read("inline.h")?.replace("@DEFINITIONS@", &inline_definitions);
    sh.write_file(include.join("shmem_inline.h"), inline_header)?;

    let header = read("shmem.h.in")?.replace("@VERSION@", VERSION);
    let header = header.replace("@PROTOTYPES@", &prototypes(&routines, ""));
    sh.write_file(include.join("shmem.h"), header.replace("@GENERICS@", &generics(&routines)))?;
    let profiling = read("pshmem.h.in")?.replace("@PROTOTYPES@", &prototypes(&routines, "p"));
    sh.write_file(include.join("pshmem.h"), profiling)?;
    sh.write_file(
        include.join("shmemx.h"),
        "/* There are no extensions. */\n#include \"shmem.h\"\n",
    )?;
    for name in ["shmem.h", "shmemx.h", "pshmem.h"] {
        sh.write_file(include.join("mpp").join(name), format!("#include \"../{name}\"\n"))?;
    }

    let definitions = String::from_iter(routines.iter().map(definition)) + &names_of(&inline);
    sh.write_file(source.join("routines.c"), read("support.h")? + &definitions)?;
    runtime_header()?.write_to_file(source.join("runtime.h"));
    Ok(())
}

fn prototypes(routines: &[Routine<'_>], prefix: &str) -> String {
    let prototype = |Routine { result, name, parameters, .. }: &Routine<'_>| {
        let mark = match () {
            _ if name == "shmem_global_exit" => "__attribute__((__noreturn__)) ",
            _ if parameters.contains("_Complex") || parameters.contains("long long") => {
                "__extension__ "
            }
            _ => "",
        };
        format!("{mark}{result}{prefix}{name}({parameters});\n")
    };
    routines.iter().filter(|it| !it.is_static()).map(prototype).collect()
}

fn definition(routine: &Routine<'_>) -> String {
    let Routine { result, name, parameters, body, element, op, .. } = routine;
    if routine.is_static() {
        return format!("{result}{name}({parameters}) {{{body}}}\n");
    }
    let (bytes, class) = element.map_or(("1", "other"), |it| (&it.bytes, it.class));
    let op = if RUNTIME_OPS.contains(op) { op } else { "fetch" };
    let (class, op) = (class.to_uppercase(), op.to_uppercase());
    // The brackets keep a generic name's macro off the function of that name.
    format!(
        "{result}p{name}({parameters}) {{\n    \
         static const Call call = {{\"{name}\", {bytes}, CLASS_{class}, OP_{op}}};\n   {body}}}\n\
         {result}({name})({parameters}) __attribute__((weak, alias(\"p{name}\")));\n"
    )
}

/// The library's routine gets a second name in C, for the same symbol.
fn inline_definition(routine: &Routine<'_>) -> String {
    let Routine { result, name, parameters, body, element, .. } = routine;
    let arguments = parameters.split(", ").filter_map(|it| it.rsplit([' ', '*']).next());
    let call = format!("{name}_call_({})", Vec::from_iter(arguments).join(", "));
    let body = body.replace("LIBRARY", &call).replace("BYTES", element.map_or("1", |it| &it.bytes));
    format!(
        "{result}{name}_call_({parameters}) __asm__(\"{name}\");\n\
         SHMEM_INLINE_ {result}{name}({parameters}) {{{body}}}\n"
    )
}

/// The table in which the library looks for tools.
fn names_of(inline: &[Routine<'_>]) -> String {
    let (mut wrappers, mut rows) = (String::new(), String::new());
    for Routine { name, .. } in inline {
        wrappers += &format!("__attribute__((weak)) void __wrap_{name}(void);\n");
        rows += &format!("    {{{name}, p{name}, __wrap_{name}}},\n");
    }
    format!("{wrappers}const struct names inline_routines[] = {{\n{rows}    {{NULL}}\n}};\n")
}

/// Each selects by its first pointer to elements, which a context or a team comes before.
fn generics(routines: &[Routine<'_>]) -> String {
    let mut families: BTreeMap<&str, Vec<&Routine<'_>>> = BTreeMap::new();
    for routine in routines {
        if let Some(generic) = &routine.generic {
            families.entry(generic).or_default().push(routine);
        }
    }
    let define = |(name, family): (&str, Vec<&Routine<'_>>)| {
        let (second, first): (Vec<_>, Vec<_>) = (family.into_iter())
            .partition(|it| it.takes_context || it.parameters.starts_with("shmem_team_t"));
        let by_second = format!(
            "_Generic(SHMEM_SECOND_(__VA_ARGS__, 0, 0),{} default: shmem_has_no_routine_for_this_type_)",
            associations(&second)
        );
        let by_first = |more: &str| {
            format!(
                "_Generic(SHMEM_FIRST_(__VA_ARGS__, 0),{}{more} default: shmem_has_no_routine_for_this_type_)",
                associations(&first)
            )
        };
        let selection = match (first.is_empty(), second.is_empty()) {
            (true, _) => by_second,
            (_, true) => by_first(""),
            _ => by_first(&format!(" shmem_ctx_t: {by_second},")),
        };
        format!("#define {name}(...) {selection}(__VA_ARGS__)\n")
    };
    families.into_iter().map(define).collect()
}

fn associations(routines: &[&Routine<'_>]) -> String {
    let (mut seen, mut text) = (HashSet::new(), String::new());
    for Routine { name, parameters, element, .. } in routines {
        let Some(Type { c, .. }) = element.filter(|it| seen.insert(it.underlying)) else {
            continue;
        };
        text += &format!(" \\\n    {c} *: {name},");
        let pointer = parameters.split(", ").find(|it| it.contains('*')).unwrap_or_default();
        if let Some(qualifier) =
            ["const", "volatile"].into_iter().find(|it| pointer.starts_with(it))
        {
            text += &format!(" {qualifier} {c} *: {name},");
        }
    }
    text
}

/// The prototypes of the Rust half.
fn runtime_header() -> Result<cbindgen::Bindings> {
    let rename_variants = RenameRule::QualifiedScreamingSnakeCase;
    let enumeration = EnumConfig { rename_variants, ..EnumConfig::default() };
    let mut config = Config::default();
    (config.language, config.style, config.enumeration) = (Language::C, Style::Both, enumeration);
    config.usize_is_size_t = true;
    config.function.no_return = Some("__attribute__((__noreturn__))".to_owned());
    config.export.item_types = {
        use cbindgen::ItemType::{Enums, Functions, Structs, Typedefs};
        vec![Enums, Functions, Structs, Typedefs]
    };
    config.export.exclude = ["on_exit", "fcloseall"].map(str::to_owned).into();
    let source = workspace::root().join("shmem/src/lib.rs");
    Ok(cbindgen::Builder::new().with_config(config).with_src(source).generate()?)
}

//! Reads `shmem/c/types.txt`, and makes each definition of `routines.in` or `inline.in` for each type.

use anyhow::{Context, Result, bail, ensure};

/// A row of the table of types.
pub struct Type<'a> {
    name: &'a str,
    pub c: &'a str,
    /// The name of the type that it stands for, or its own.
    pub underlying: &'a str,
    pub bytes: String,
    pub class: &'a str,
    sets: Vec<&'a str>,
}

impl<'a> Type<'a> {
    pub fn table(text: &'a str) -> Result<Vec<Self>> {
        let rows = text.lines().filter(|line| !line.starts_with('#'));
        rows.map(|row| {
            let [name, c, same_as, bytes, class, sets] =
                Vec::from_iter(row.split('|').map(str::trim))[..]
            else {
                bail!("a row of types has six columns: {row}");
            };
            let underlying = if same_as.is_empty() { name } else { same_as };
            let bytes = if bytes.is_empty() { format!("sizeof({c})") } else { bytes.to_owned() };
            Ok(Self { name, c, underlying, bytes, class, sets: sets.split(' ').collect() })
        })
        .collect()
    }

    fn word(&self, stem: &str) -> String {
        match self.name.strip_prefix('-') {
            Some(suffix) => format!("{stem}{suffix}"),
            None => format!("{}_{stem}", self.name),
        }
    }
}

/// One C function.
pub struct Routine<'a> {
    pub result: String,
    pub name: String,
    pub parameters: String,
    /// Without its braces.
    pub body: String,
    pub element: Option<&'a Type<'a>>,
    pub op: &'a str,
    /// The C11 name that selects it.
    pub generic: Option<String>,
    pub takes_context: bool,
}

impl Routine<'_> {
    pub fn is_static(&self) -> bool {
        self.result.starts_with("static")
    }
}

/// What a line that starts with `@` asks for.
struct Directive<'a> {
    types: Vec<Option<&'a Type<'a>>>,
    ops: Vec<&'a str>,
    has_contexts: bool,
    is_generic: bool,
}

impl<'a> Directive<'a> {
    fn new(line: &'a str, table: &'a [Type<'a>]) -> Result<Self> {
        let (mut sets, mut ops, mut has_contexts, mut is_generic) =
            (Vec::new(), vec![""], false, false);
        for word in line.split_whitespace() {
            match (word, word.strip_prefix("op=")) {
                ("ctx", _) => has_contexts = true,
                ("generic", _) => is_generic = true,
                (_, Some(list)) => ops = list.split(',').collect(),
                _ if table.iter().any(|it| it.sets.contains(&word)) => sets.push(word),
                _ => bail!("no type is in the set `{word}`"),
            }
        }
        let members = table.iter().filter(|it| sets.iter().any(|set| it.sets.contains(set)));
        let types = if sets.is_empty() { vec![None] } else { members.map(Some).collect() };
        Ok(Self { types, ops, has_contexts, is_generic })
    }

    fn expand(&self, definition: &str, into: &mut Vec<Routine<'a>>) -> Result<()> {
        for &op in &self.ops {
            let text = definition.replace("OP", op);
            for &element in &self.types {
                let plain = self
                    .routine(&text, element, op)
                    .with_context(|| format!("cannot read {text}"))?;
                let with_context = self.has_contexts.then(|| Routine {
                    result: plain.result.clone(),
                    name: plain.name.replacen("shmem_", "shmem_ctx_", 1),
                    parameters: match &*plain.parameters {
                        "void" => "shmem_ctx_t ctx".to_owned(),
                        others => format!("shmem_ctx_t ctx, {others}"),
                    },
                    body: plain.body.replace("CTX", "ctx"),
                    generic: plain.generic.clone(),
                    takes_context: true,
                    ..plain
                });
                into.push(Routine {
                    body: plain.body.replace("CTX", "SHMEM_CTX_DEFAULT"),
                    ..plain
                });
                into.extend(with_context);
            }
        }
        Ok(())
    }

    fn routine(
        &self,
        text: &str,
        element: Option<&'a Type<'a>>,
        op: &'a str,
    ) -> Option<Routine<'a>> {
        let name_in =
            |text: &str| Some(text.split_once('(')?.0.rsplit([' ', '*']).next()?.to_owned());
        let is_typed = element.is_some_and(|it| it.c != "void");
        let generic =
            (self.is_generic && is_typed).then_some(name_in(text)?.replace(['<', '>'], ""));
        let mut text = text.to_owned();
        if let Some(element) = element {
            while let Some((before, rest)) = text.split_once("_<") {
                let (stem, after) = rest.split_once('>')?;
                text = format!("{before}_{}{after}", element.word(stem));
            }
            text = text.replace("TYPE", element.c);
        }
        let (name, (head, rest)) = (name_in(&text)?, text.split_once('(')?);
        let (parameters, body) = rest.split_once(") {")?;
        let (result, body) =
            (head.strip_suffix(&name)?.to_owned(), body.trim_end().strip_suffix('}')?.to_owned());
        let parameters = parameters.to_owned();
        Some(Routine { result, name, parameters, body, element, op, generic, takes_context: false })
    }
}

pub fn expand<'a>(text: &'a str, table: &'a [Type<'a>]) -> Result<Vec<Routine<'a>>> {
    let mut routines = Vec::new();
    for paragraph in text.split("\n\n") {
        let (mut directives, mut definition) = (Vec::new(), String::new());
        for line in paragraph.lines().filter(|line| !line.starts_with("//")) {
            if let Some(directive) = line.strip_prefix('@') {
                directives.push(Directive::new(directive, table)?);
                continue;
            }
            definition += &format!("{line}\n");
            if line.ends_with('}') && !line.starts_with(' ') {
                ensure!(!directives.is_empty(), "no `@` comes before {definition}");
                directives.iter().try_for_each(|it| it.expand(&definition, &mut routines))?;
                definition.clear();
            }
        }
        ensure!(definition.is_empty(), "it does not end: {definition}");
    }
    Ok(routines)
}

//! Holds the manual's listings equal to the images' sources.
//!
//! A listing is a fenced block on the line after `<!-- PATH -->`, where the path is under `firmware/size`.

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use super::PACKAGE_DIR;

const PAGES: [&str; 3] = ["docs/c.md", "docs/firmware.md", "docs/rpmsg.md"];

pub fn check(sh: &Shell) -> Result<()> {
    for page in PAGES {
        let is_fresh = sh.read_file(page)? == renewed(sh, page)?;
        ensure!(is_fresh, "a listing of {page} is stale: run `cargo xtask size --write-listings`");
    }
    Ok(())
}

pub fn write(sh: &Shell) -> Result<()> {
    PAGES.iter().try_for_each(|page| Ok(sh.write_file(page, renewed(sh, page)?)?))
}

fn renewed(sh: &Shell, page: &str) -> Result<String> {
    fill(&sh.read_file(page)?, |path| Ok(sh.read_file(path)?)).with_context(|| format!("in {page}"))
}

fn fill(page: &str, read: impl Fn(&str) -> Result<String>) -> Result<String> {
    let marker = format!("<!-- {PACKAGE_DIR}/");
    let (before, listings) = page.split_once(&marker).context("no image is listed")?;
    let mut filled = before.to_owned();
    for part in listings.split(&marker) {
        let (file, rest) = part.split_once(" -->\n```").context("a marker has no listing")?;
        let (language, rest) = rest.split_once('\n').context("a listing does not start")?;
        let (_, after) = rest.split_once("```").context("a listing does not end")?;
        let source = read(&format!("{PACKAGE_DIR}/{file}"))?;
        filled += &format!("{marker}{file} -->\n```{language}\n{source}```{after}");
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn replaces_only_the_marked_listings() {
        let page =
            |code| format!("```c\nkept\n```\n<!-- firmware/size/a.c -->\n```c\n{code}```\nEnd\n");
        let filled = fill(&page("old\n"), |path| Ok(format!("// {path}\n"))).unwrap();
        assert_eq!(filled, page("// firmware/size/a.c\n"));
        assert!(fill("```c\nkept\n```\n", |_| unreachable!()).is_err());
    }
}

//! Links between the pages.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::pages::{self, Page};

/// Each relative link's file, and its anchor if it has one.
fn links(page: &Page) -> Vec<(PathBuf, Option<String>)> {
    let prose = page.prose.join("\n");
    let prose = Regex::new("`[^`]*`").unwrap().replace_all(&prose, "code");
    let link = Regex::new(r"\]\(([^)#\s]*)(?:#([^)\s]*))?\)").unwrap();
    let relative = link.captures_iter(&prose).filter(|found| !found[1].contains("://"));
    let resolve = |found: regex::Captures| {
        let file = match &found[1] {
            "" => page.path.clone(),
            file => page.path.parent().unwrap().join(file),
        };
        (file, found.get(2).map(|anchor| anchor.as_str().into()))
    };
    relative.map(resolve).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(path: &Path) -> Vec<String> {
    let anchor = |heading: &String| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    Page::read(path).prose.iter().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_and_anchor_resolves() {
    let (mut broken, mut anchored) = (vec![], 0);
    for page in pages::all() {
        for (file, anchor) in links(&page) {
            anchored += usize::from(anchor.is_some());
            if !file.exists() || anchor.as_ref().is_some_and(|a| !anchors(&file).contains(a)) {
                broken.push(format!("{}: {} {anchor:?}", page.path.display(), file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(anchored > 10, "only {anchored} links with anchors were found");
}

#[test]
fn the_readme_links_to_every_page() {
    let linked = links(&Page::read(Path::new("README.md")));
    let mut absent: Vec<_> = pages::all().into_iter().map(|page| page.path).collect();
    absent.retain(|path| path.starts_with("docs") && !linked.iter().any(|link| link.0 == *path));
    assert!(absent.is_empty(), "{absent:?}");
}

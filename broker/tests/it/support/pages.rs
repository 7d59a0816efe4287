//! Pages of the docs with parts that are made from the code.

pub fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    let head = line(heads.map(String::from)) + &"|---".repeat(N) + "|\n";
    head + &rows.into_iter().map(line).collect::<String>()
}

pub fn code<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// Fails unless each marked part of the page has its text. With `UPDATE_DOCS=1`, gives it that text.
pub fn check_page<'a>(file: &str, sections: impl IntoIterator<Item = (&'a str, String)>) {
    let path = format!("{}/../docs/{file}", env!("CARGO_MANIFEST_DIR"));
    let written = std::fs::read_to_string(&path).unwrap();
    let mut page = written.clone();
    for (name, text) in sections {
        let marker = format!("<!-- generated: {name} -->\n");
        let start = page.find(&marker).unwrap_or_else(|| panic!("the page lacks {marker}")) + marker.len();
        let end = start + page[start..].find("<!-- end -->").unwrap();
        page.replace_range(start..end, &format!("\n{text}\n"));
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page).unwrap();
    } else {
        assert!(page == written, "docs/{file} is out of date: run this test with UPDATE_DOCS=1");
    }
}

//! Verifies the dependency direction between the library's modules.

use std::fs;
use std::path::{Path, PathBuf};

/// The layers, from the highest to the lowest.
const LAYERS: [&str; 9] =
    ["cli", "server", "commands", "worker", "builder", "storage", "schema", "db", "domain"];

fn list_source_files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { list_source_files(&path) } else { vec![path] })
        .collect()
}

#[test]
fn layers_import_only_lower_layers_and_only_entry_layers_import_xxl() {
    let mut violations = Vec::new();
    for (index, layer) in LAYERS.iter().enumerate() {
        let mut forbidden_paths: Vec<_> =
            LAYERS[..index].iter().map(|higher| format!("crate::{higher}")).collect();
        if !["cli", "server", "commands"].contains(layer) {
            forbidden_paths.push("xxl::".into());
        }
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer);
        for file in list_source_files(&directory) {
            let source = fs::read_to_string(&file).unwrap();
            let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
            for line in code.filter(|line| forbidden_paths.iter().any(|path| line.contains(path))) {
                violations.push(format!("{}: {line}", file.display()));
            }
        }
    }
    assert_eq!(violations, [""; 0]);
}

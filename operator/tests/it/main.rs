mod reference;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use taffrail_operator::crd::manifests;

#[test]
fn the_committed_definitions_match_the_types() {
    let generated: BTreeMap<_, _> = manifests().unwrap().into_iter().collect();
    for directory in ["crds", "charts/taffrail/definitions"] {
        let committed: BTreeMap<_, _> = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(directory))
            .unwrap()
            .map(|entry| entry.unwrap())
            .map(|entry| (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap()))
            .collect();
        assert!(
            committed == generated,
            "{directory} is out of date: run `cargo run -p taffrail-operator -- crds crds charts/taffrail/definitions`"
        );
    }
}

//! What a record means is frozen for each format level (rule 8).

use taffrail_metadata::{Image, Swap};

use crate::cluster::Cluster;

/// The file has every kind of record, and after some of them the image, as a release stored them. Never rewrite it.
#[test]
fn stored_swaps_of_level_1_give_their_stored_images() {
    let mut image = Image::new(uuid::Uuid::from_u128(1));
    for (number, line) in (1..).zip(include_str!("level-1.jsonl").lines()) {
        let (swap, expected): (Swap, Option<Image>) = serde_json::from_str(line).unwrap();
        image.commit(&swap);
        assert!(expected.is_none_or(|expected| expected == image), "line {number}: {image:#?}");
    }
    assert_eq!(image.sequence, 30);
}

#[test]
fn an_image_that_lacks_any_writers_swap_is_behind() {
    let copy = Cluster::of(3).image;
    let mut restored = copy.clone();
    assert!(!restored.is_behind(&copy));
    restored.sequence += 5;
    restored.writers.get_mut("test").unwrap().counter -= 1;
    assert!(restored.is_behind(&copy));
}

use std::sync::Arc;

use klamm_metadata::{
    Compatibility, RegistryEdit, SchemaId, SchemaMode, SchemaReference, StoredSchema,
    SubjectVersion,
};
use klamm_schema::{Catalog, Changed, Draft, Fault, Listed, Original, Pick, declare_tuple};
use serde_json::json;

struct World(Catalog);

impl World {
    fn new() -> Self {
        Self(Catalog { registry: Arc::default(), compiler: Arc::default(), link: None })
    }

    fn store(&mut self, edits: &[RegistryEdit]) {
        edits.iter().for_each(|edit| Arc::make_mut(&mut self.0.registry).apply(edit));
    }

    fn change<T>(&mut self, decide: impl FnOnce(&Catalog) -> Changed<T>) -> Result<T, Fault> {
        let (answer, edits) = decide(&self.0)?;
        self.store(&edits);
        Ok(answer)
    }

    /// The id and the version.
    fn register(&mut self, subject: &str, draft: &Draft) -> Result<(i32, i32), Fault> {
        self.change(|it| it.register(subject, draft)).map(|it| (it.version.id.0, it.number))
    }

    fn purge(&mut self, subject: &str) -> Result<Vec<i32>, Fault> {
        self.change(|it| it.delete_subject(subject, false))?;
        self.change(|it| it.delete_subject(subject, true))
    }

    fn original(&self) -> Original {
        let subjects = self.0.registry.subjects("");
        let versions = subjects.flat_map(|(name, _)| self.0.versions(name, true).unwrap());
        Original { versions: versions.map(Listed::from).collect(), ..Original::default() }
    }

    /// The problems.
    fn copy(&mut self, original: &Original) -> Vec<String> {
        loop {
            let (copied, edits) = self.0.copy(original);
            self.store(&edits);
            if !copied.has_more {
                return copied.problems;
            }
        }
    }
}

fn tuple(fields: &str) -> Draft {
    let fields: Vec<_> = fields.split(' ').map(String::from).collect();
    Draft { schema: declare_tuple("Row", &fields).unwrap().into(), ..Draft::default() }
}

fn holding(name: &str, inner: &str, subject: &str, version: i32) -> Draft {
    let schema = json!({"type": "record", "name": name, "fields": [{"name": "it", "type": inner}]});
    let reference = SchemaReference { name: inner.into(), subject: subject.into(), version };
    Draft {
        schema: schema.to_string().into(),
        references: Some(vec![reference]),
        ..Draft::default()
    }
}

#[test]
fn each_level_admits_just_its_changes() {
    use Compatibility::*;
    // Each history is sound up to its last version, which breaks what is named.
    let histories: [(&[&str], &[Compatibility]); 5] = [
        (&["a:int", "a:int b:int=0"], &[]),
        (&["a:int", "a:int b:int"], &[Backward, BackwardTransitive, Full, FullTransitive]),
        (&["a:int b:int", "a:int"], &[Forward, ForwardTransitive, Full, FullTransitive]),
        (&["a:int", "a:int b:int=0", "a:int b:int"], &[BackwardTransitive, FullTransitive]),
        (&["a:int b:int", "a:int b:int=0", "a:int"], &[ForwardTransitive, FullTransitive]),
    ];
    let levels =
        [None, Backward, BackwardTransitive, Forward, ForwardTransitive, Full, FullTransitive];
    for (history, refusing) in histories {
        for level in levels {
            let (mut world, (last, earlier)) = (World::new(), history.split_last().unwrap());
            world.change(|it| it.set_level(Some("s"), Some(level))).unwrap();
            earlier.iter().for_each(|it| _ = world.register("s", &tuple(it)).unwrap());

            let objections = world.0.objections("s", Option::None, &tuple(last)).unwrap();
            let is_refused =
                matches!(world.register("s", &tuple(last)), Err(Fault::Incompatible(..)));
            assert_eq!(is_refused, refusing.contains(&level), "{history:?} under {level:?}");
            assert_eq!(is_refused, !objections.is_empty());
        }
    }
}

#[test]
fn a_schema_has_one_id_in_every_subject_and_no_id_is_given_twice() {
    let mut world = World::new();
    assert_eq!(world.register("a", &tuple("x:int")), Ok((1, 1)));
    assert_eq!(world.register("b", &tuple("y:int")), Ok((2, 1)));
    assert_eq!(world.register("c", &tuple("x:int")), Ok((1, 1)));
    assert_eq!(world.register("a", &tuple("x:int")), Ok((1, 1)));

    world.purge("a").unwrap();
    assert!(world.0.schema(SchemaId(1)).is_ok());
    ["b", "c"].iter().for_each(|subject| drop(world.purge(subject).unwrap()));
    assert_eq!(world.0.registry.bytes(), 0);
    assert_eq!(world.register("a", &tuple("x:int")), Ok((3, 1)));
}

#[test]
fn a_deleted_version_keeps_its_number_and_no_longer_binds() {
    let mut world = World::new();
    world.register("s", &tuple("x:int")).unwrap();
    world.change(|it| it.delete_version("s", Pick::Latest, false)).unwrap();

    assert_eq!(world.register("s", &tuple("x:string")), Ok((2, 2)));
    assert_eq!(world.0.look_up("s", &tuple("x:int"), false).unwrap_err(), Fault::UnknownSchema);
    assert_eq!(world.0.look_up("s", &tuple("x:int"), true).unwrap().number, 1);
}

#[test]
fn a_reference_lasts_as_long_as_what_refers_to_it_is_served() {
    let mut world = World::new();
    world.register("row", &tuple("x:int")).unwrap();
    world.register("box", &holding("Box", "Row", "row", -1)).unwrap();
    world.register("crate", &holding("Crate", "Box", "box", 1)).unwrap();
    let is_held = |result| matches!(result, Err(Fault::Referenced { .. }));

    assert!(is_held(world.change(|it| it.delete_subject("box", false))));
    world.change(|it| it.delete_subject("crate", false)).unwrap();
    assert!(is_held(world.purge("box")));
    assert!(world.0.compiled(world.0.schema(SchemaId(3)).unwrap()).is_ok());
    world.change(|it| it.delete_subject("crate", true)).unwrap();
    assert_eq!(world.change(|it| it.delete_subject("box", true)), Ok(vec![1]));
}

#[test]
fn a_chain_of_references_ends_at_the_limit() {
    let mut world = World::new();
    world.register("s0", &tuple("x:int")).unwrap();
    // Stored directly, since registering each would compile all before it.
    for n in 1..=500 {
        let (name, subject) = (format!("n{n}").into(), format!("s{}", n - 1).into());
        let references = vec![SchemaReference { name, subject, version: 1 }];
        let stored =
            StoredSchema { references, ..(**world.0.schema(SchemaId(1)).unwrap()).clone() };
        let (id, subject) = (SchemaId(n + 1), format!("s{n}").into());
        let version = Some(SubjectVersion { id, is_deleted: false });
        world.store(&[
            RegistryEdit::Schema(id, stored.into()),
            RegistryEdit::Version { subject, number: 1, version },
        ]);
    }
    let refusal = world.register("last", &holding("Last", "Row", "s500", 1)).unwrap_err();
    assert!(refusal.to_string().contains("more than 500 references"), "{refusal}");
}

#[test]
fn a_new_version_keeps_the_rules_that_it_does_not_mention() {
    let (mut world, rules) =
        (World::new(), json!({"domainRules": [{"name": "encrypt"}]}).as_object().unwrap().clone());
    world.register("s", &Draft { rule_set: Some(rules.clone()), ..tuple("x:int") }).unwrap();

    assert_eq!(world.register("s", &tuple("x:int")), Ok((1, 1)));
    assert_eq!(world.register("s", &tuple("x:long")), Ok((2, 2)));
    let latest = Listed::from(world.0.version("s", Pick::Latest, false).unwrap());
    assert_eq!(latest.draft.rule_set, Some(rules));
    assert_eq!(world.register("plain", &tuple("x:int")), Ok((3, 1)));
}

#[test]
fn an_import_gives_no_id_or_version_a_second_meaning() {
    let mut world = World::new();
    world.change(|it| it.set_mode(None, Some(SchemaMode::Import), false)).unwrap();
    let at = |id, version, fields| Draft { id: Some(id), version: Some(version), ..tuple(fields) };

    assert_eq!(world.register("s", &at(70, 5, "x:int")), Ok((70, 5)));
    assert_eq!(world.register("s", &at(20, 2, "x:string")), Ok((20, 2)));
    for clash in [at(70, 6, "y:int"), at(71, 5, "y:int"), tuple("y:int")] {
        assert!(matches!(world.register("s", &clash), Err(Fault::NotPermitted(_))));
    }
    world.change(|it| it.set_mode(None, None, false)).unwrap();
    assert_eq!(world.register("s", &tuple("x:long")), Ok((71, 6)));
}

#[test]
fn a_copy_is_whole_in_any_order_and_a_second_one_changes_nothing() {
    let (mut source, mut target) = (World::new(), World::new());
    source.register("orders-value", &tuple("x:int")).unwrap();
    source.register("box", &holding("Box", "Row", "orders-value", 1)).unwrap();
    (0..2_100).for_each(|n| _ = source.register(&format!("many{n}"), &tuple("x:int")).unwrap());
    source.change(|it| it.delete_subject("many7", false)).unwrap();
    let mut original = source.original();
    // What is referred to may have come later than its referrer.
    original
        .versions
        .iter_mut()
        .filter(|it| it.draft.id == Some(1))
        .for_each(|it| it.draft.id = Some(9));
    original.rename(&"orders,sales".parse().unwrap());

    assert_eq!(target.copy(&original), [""; 0]);
    assert_eq!(target.original().versions.len(), 2_102);
    assert!(target.0.version("many7", Pick::Latest, true).unwrap().version.is_deleted);
    assert_eq!(
        target
            .0
            .look_up("box", &holding("Box", "Row", "sales-value", 1), false)
            .unwrap()
            .version
            .id
            .0,
        2
    );
    assert_eq!(target.0.copy(&original).1, []);
}

#[test]
fn a_copy_overwrites_nothing_and_takes_what_it_cannot_parse() {
    let (mut source, mut target) = (World::new(), World::new());
    source.register("a", &tuple("x:int")).unwrap();
    source.register("b", &tuple("y:int")).unwrap();
    target.register("own", &tuple("z:int")).unwrap();
    let mut original = source.original();
    original.versions[1].draft.schema = "from the future".into();

    let problems = target.copy(&original);
    assert_eq!(problems, ["version 1 of \"a\": The id 1 is another schema's here."]);
    assert_eq!(target.0.look_up("own", &tuple("z:int"), false).unwrap().version.id.0, 1);
    assert_eq!(&*target.0.schema(SchemaId(2)).unwrap().text, "from the future");
}

#[test]
fn metadata_alone_makes_a_version_unless_the_latest_has_no_text() {
    let (mut source, mut target) = (World::new(), World::new());
    source.register("s", &tuple("x:int")).unwrap();
    let mut original = source.original();
    original.versions[0].draft.schema = "".into();
    assert_eq!(target.copy(&original), [""; 0]);

    let metadata = json!({"properties": {"owner": "billing"}}).as_object().cloned();
    let draft = Draft { metadata, ..Draft::default() };
    assert_eq!(source.register("s", &draft), Ok((2, 2)));
    assert!(matches!(target.register("s", &draft), Err(Fault::Invalid(_))));
}

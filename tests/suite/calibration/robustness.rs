use gstnvcodec::testing::stitch::calibration::{Calibration, opencv};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::exercise::read_as_every_format;
use super::{
    HUGIN, KALIBR, OPENCV, PTGUI_JSON, PTGUI_TEXT, RIG_FILE, ROS, assert_refused, map, parse,
};
use crate::case;
use crate::support::scratch;

fn for_many<S: Strategy>(cases: u32, strategy: S, check: impl Fn(S::Value)) {
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |value| {
        check(value);
        Ok(())
    });
    outcome.unwrap();
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|letter| letter as u8).collect()
}

case!(how_a_file_was_saved_changes_nothing, [NoGpu], {
    for text in [HUGIN, PTGUI_TEXT, PTGUI_JSON, RIG_FILE] {
        let marked = format!("\u{feff}{text}");
        let saved = [
            marked.clone().into_bytes(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            text.replace('\n', " \t\n\n  ").into_bytes(),
            format!("\n{}", text.trim_end()).into_bytes(),
        ];
        let clean = parse(text);
        for (index, bytes) in saved.iter().enumerate() {
            assert!(
                parse(bytes) == clean,
                "variant {index} of the {}",
                clean.format
            );
        }
    }
});

case!(line_numbers_are_right_for_every_line_end, [NoGpu], {
    for end in ["\n", "\r\n", "\r"] {
        assert_refused(["p f2 w400 h200 v360", "", "i n\""].join(end), &["line 3:"]);
    }
});

case!(
    latin1_in_a_comment_or_a_name_changes_no_geometry,
    [NoGpu],
    {
        let mut read = parse(latin1(&format!("# Café\n{HUGIN}")));
        let name = &mut read.rig.cameras[0].name;
        *name = name.replace('\u{fffd}', "é");
        assert!(read == parse(HUGIN));
        assert!(read.rig_for(&[0, 1].into()).is_ok());
    }
);

case!(names_that_are_not_utf8_never_share_a_pad, [NoGpu], {
    let project = |names: [&str; 2]| {
        let images = names.map(|name| format!("i w200 h160 f2 v200 n\"{name}.jpg\"\n"));
        format!("p f2 w400 h200 v360\n{}", images.concat())
    };
    assert!(parse(project(["ä", "ä"])).rig_for(&[0].into()).is_ok());
    for names in [["ä", "ä"], ["ä", "ö"]] {
        let read = parse(latin1(&project(names)));
        assert!(read.rig_for(&[0, 1].into()).is_ok());
        let message = read.rig_for(&[0].into()).unwrap_err().to_string();
        assert!(message.contains("save the project as UTF-8"), "{message}");
    }
});

case!(a_file_in_another_encoding_is_told_to_be_utf8, [NoGpu], {
    const REMEDY: &str = "save it as UTF-8";
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        for text in [HUGIN, PTGUI_TEXT, PTGUI_JSON, RIG_FILE] {
            assert_refused(utf16(text, order), &[REMEDY]);
        }
        let error = opencv::parse(&utf16(ROS, order), None).unwrap_err();
        assert!(error.to_string().contains(REMEDY), "{error}");
    }
    assert_refused(format!("{RIG_FILE}\u{1a}"), &[REMEDY]);
    let rig = r#"{"version": 1, "cameras": [{"lens_file": "é.yaml"}]}"#;
    assert_refused(latin1(rig), &["cannot read", REMEDY]);
    let error = Calibration::parse(rig.as_bytes(), &scratch("rig.json")).unwrap_err();
    assert!(!error.to_string().contains(REMEDY), "{error}");
});

case!(how_a_lens_file_was_saved_changes_nothing, [NoGpu], {
    let read = |bytes: &[u8]| opencv::parse(bytes, Some(opencv::Model::Pinhole)).unwrap();
    let lens = "%YAML:1.0\n# Café\nK: [90, 0, 50, 0, 90, 40, 0, 0, 1]\nD: [0.1, 0, 0, 0]\n";
    let marked = format!("\u{feff}{lens}");
    for bytes in [
        utf16(&marked, u16::to_le_bytes),
        marked.into_bytes(),
        latin1(lens),
        lens.replace('\n', "\r\n").into_bytes(),
        lens.replace('\n', "\r").into_bytes(),
    ] {
        assert_eq!(read(&bytes), read(lens.as_bytes()));
    }
});

case!(
    the_order_of_an_image_lines_values_changes_nothing,
    [NoGpu],
    {
        let tokens = "w200 h160 f2 v200 y3 p4 r5 a0.01 b-0.02 d2 e-1 Eev1 Er1.5 Vb-0.3 S10,190,0,160 K0a1 T n\"a\"";
        let project = |tokens: &str| parse(format!("p f2 w400 h200 v360\ni {tokens}"));
        let shuffled = Just(tokens.split(' ').collect::<Vec<_>>()).prop_shuffle();
        for_many(100, shuffled, |shuffled| {
            assert_eq!(project(&shuffled.join("  ")), project(tokens))
        });
    }
);

case!(a_damaged_file_gives_an_error_or_a_sound_rig, [NoGpu], {
    let mut samples = [HUGIN, PTGUI_TEXT, PTGUI_JSON, RIG_FILE, OPENCV, ROS, KALIBR]
        .map(|text| text.as_bytes().to_vec())
        .to_vec();
    samples.push(map::written_by_hand());
    let awkward = [
        "", "0", "-", "=", "=1", "\"", "\n", " ", ",", "e308", "e-320", "99999999", "nan", "é",
        "[", "null",
    ];
    let insert = prop_oneof![
        select(awkward.map(|text| text.as_bytes().to_vec()).to_vec()),
        any::<[u8; 1]>().prop_map(Vec::from)
    ];
    let edits = prop::collection::vec((any::<Index>(), 0..3usize, insert), 1..4);
    for_many(3000, (select(samples), edits), |(mut bytes, edits)| {
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + removed), inserted);
        }
        read_as_every_format(&bytes);
    });
});

case!(what_is_no_calibration_is_refused, [NoGpu], {
    for contents in [&b""[..], b"\xff\xd8\xff\xe0\0\x10JFIF", b"Dear reader,\n"] {
        assert_refused(contents, &["expected a Hugin .pto"]);
    }
    let huge = scratch("huge.pto");
    std::fs::File::create(&huge)
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    for (path, word) in [
        (huge, "32 MiB"),
        (scratch(""), "regular file"),
        (scratch("no"), "cannot read"),
    ] {
        let message = Calibration::load(&path).unwrap_err().to_string();
        assert!(
            message.contains(word) && message.contains(path.to_str().unwrap()),
            "{message}"
        );
    }
});

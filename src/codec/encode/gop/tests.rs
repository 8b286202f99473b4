use proptest::prelude::*;

use super::*;

/// Scene cuts at some frames, and group lengths that repeat.
struct Script {
    cuts: Vec<u64>,
    lengths: Vec<u32>,
}

impl Content for Script {
    fn is_scene_cut(&self, frame: u64, _since_idr: u64) -> bool {
        self.cuts.contains(&frame)
    }

    fn group_length(&self, first: u64, _most: u32) -> u32 {
        self.lengths[first as usize % self.lengths.len()]
    }
}

fn structure(idr_period: Option<u32>, bframes: u32, stored: u32) -> Structure {
    Structure {
        idr_period,
        bframes,
        stored,
        p_references: 3,
        b_references: [2, 2],
    }
}

fn code(structure: Structure, frames: u64, forced: &[u64], script: &Script) -> Vec<GopPicture> {
    let (mut gop, mut pictures) = (Gop::new(structure), Vec::new());
    for frame in 0..frames {
        gop.push(forced.contains(&frame));
        while gop.has_whole_group(0) {
            pictures.extend(gop.next_group(script));
        }
    }
    let rest = std::iter::repeat_with(|| gop.next_group(script));
    pictures.extend(rest.take_while(|group| !group.is_empty()).flatten());
    pictures
}

/// Such as "b1:0/2,4" for a B picture that is no reference, and its two lists.
fn describe(pictures: &[GopPicture]) -> String {
    let one = |picture: &GopPicture| {
        let [earlier, later] = picture.lists.each_ref().map(|list| {
            let frames: Vec<_> = list.iter().map(|it| it.frame.to_string()).collect();
            frames.join(",")
        });
        let letter = ["I", "P", "B", "b"][picture.picture_type as usize];
        let text = format!("{letter}{}:{earlier}/{later}", picture.frame);
        text.trim_end_matches([':', '/']).to_owned()
    };
    pictures.iter().map(one).collect::<Vec<_>>().join(" ")
}

#[test]
fn three_b_frames_form_a_pyramid_and_end_before_an_idr() {
    let longest = Script {
        cuts: Vec::new(),
        lengths: vec![9],
    };
    assert_eq!(
        describe(&code(structure(Some(8), 3, 4), 11, &[], &longest)),
        "I0 P4:0 B2:0/4 b1:0/2,4 b3:2,0/4 P7:4,0 B5:4,2/7 b6:5,4/7 I8 P10:8 b9:8/10"
    );
    assert_eq!(
        describe(&code(structure(None, 2, 2), 7, &[], &longest)),
        "I0 P3:0 b1:0/3 b2:0/3 P6:3,0 b4:3/6 b5:3/6"
    );
}

#[test]
fn a_cut_or_a_request_starts_a_new_period() {
    let script = Script {
        cuts: vec![2],
        lengths: vec![9],
    };
    assert_eq!(
        describe(&code(structure(Some(3), 1, 2), 8, &[6], &script)),
        "I0 P1:0 I2 P4:2 b3:2/4 I5 I6 P7:6"
    );
}

proptest! {
    #[test]
    fn a_decoder_can_follow_any_structure(
        idr_period in prop::option::of(1..20u32),
        bframes in 0..8u32,
        stored in 2..6u32,
        frames in 1..60u64,
        forced in prop::collection::vec(0..60u64, 0..3),
        cuts in prop::collection::vec(0..60u64, 0..3),
        lengths in prop::collection::vec(0..10u32, 1..5),
    ) {
        let structure = structure(idr_period, bframes, stored);
        let pictures = code(structure, frames, &forced, &Script { cuts: cuts.clone(), lengths });
        let (mut decoded, mut kept) = (Vec::new(), Vec::new());
        for picture in &pictures {
            let (frame, kind) = (picture.frame, picture.picture_type);
            prop_assert!(kind == PictureType::Idr || !(forced.contains(&frame) || cuts.contains(&frame)));
            prop_assert!(idr_period.is_none_or(|period| picture.since_idr < u64::from(period)));
            let ahead = decoded.iter().filter(|&&other| other > frame).count();
            prop_assert!(ahead as u32 <= structure.reorder_depth());
            if kind == PictureType::Idr {
                prop_assert_eq!(decoded.len() as u64, frame);
                kept.clear();
            }
            // The nearest reference on each side that was ever coded must still be there.
            let coded = |other: &&GopPicture| other.picture_type.is_reference() && decoded.contains(&other.frame);
            let references = || pictures.iter().filter(coded).map(|other| other.frame);
            let earlier = references().filter(|&other| other < frame && kind != PictureType::Idr).max();
            let later = references().filter(|&other| other > frame).min();
            prop_assert_eq!(picture.lists.each_ref().map(|list| list.first().map(|it| it.frame)), [earlier, later]);
            prop_assert_eq!(later.is_some(), kind.is_b());
            prop_assert!(picture.lists.iter().flatten().all(|reference| kept.contains(&reference.frame)));
            kept.retain(|&other| Some(other) != picture.replaces);
            kept.extend(kind.is_reference().then_some(frame));
            prop_assert!(kept.len() as u32 <= stored);
            decoded.push(frame);
        }
        decoded.sort_unstable();
        prop_assert_eq!(decoded, Vec::from_iter(0..frames));
    }
}

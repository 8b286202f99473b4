//! Where the stitcher samples, against Hugin and against the exact model.

use std::path::Path;

use glam::{DMat2, DVec2, DVec3, UVec2};
use gstnvcodec::testing::stitch::calibration::Calibration;
use gstnvcodec::testing::stitch::plan::{Blend, Field, NONE, Plan, Settings, TILE, sphere};
use gstnvcodec::testing::stitch::rig::{Projection, Rig, View};

use super::fixture::*;
use super::frame::{Frame, info};
use super::walker::texture;
use crate::case;
use crate::support::{data, hugin, scratch};

/// Every kind of distortion, a crop, masks of both kinds, and a source with a wrap and poles of its own.
const AWKWARD: &str = "p f2 w1000 h500 v360
i w2700 h2700 f2 v183 y100 p-20 r30 a-0.153 b0.29 c-0.248 d-7 e35 g12 t-8 S98,2594,126,2622 n\"a\"
i w1920 h1080 f0 v70 y-60 p75 r5 a0.01 b-0.04 c0.02 d20 e-10 TrX0.1 TrY-0.05 Tpy-60 Tpp75 n\"b\"
i w2000 h1000 f4 v360 y10 p40 r15 n\"c\"
i w1080 h1920 f10 v110 y180 p-60 r0 n\"d\"
k i0 t0 p\"900 900 1500 1000 1100 1040\"
k i3 t1 p\"100 100 500 120 300 600\"
";

fn load(text: &str) -> Rig {
    project(text);
    Calibration::load(&scratch("rig.pto")).unwrap().rig
}

fn plan(rig: &Rig, view: View, blend: Blend, present: &[bool]) -> Plan {
    Plan::new(
        rig,
        view,
        Settings {
            blend,
            ..Settings::default()
        },
        present,
    )
}

/// The cameras that a plan reads for each pixel of a row, with their positions and weights.
fn readings(plan: &Plan, y: u32) -> Vec<Vec<(usize, DVec2, u8)>> {
    let (mesh, row, columns) = (
        plan.mesh(),
        y as usize % TILE,
        plan.tile_counts().x as usize,
    );
    let mut pixels = vec![Vec::new(); columns * TILE];
    for (column, pixels) in pixels.chunks_mut(TILE).enumerate() {
        for layer in mesh.layers_of(y as usize / TILE * columns + column) {
            let [xs, ys] = [Field::X, Field::Y].map(|field| mesh.row(layer, field, row));
            let weights = if layer.weights == NONE {
                [255; TILE]
            } else {
                mesh.weights[layer.weights as usize][row]
            };
            for x in (0..TILE).filter(|x| weights[*x] > 0) {
                let position = DVec2::new(xs[x].into(), ys[x].into()) - 0.5;
                pixels[x].push((layer.camera as usize, position, weights[x]));
            }
        }
    }
    pixels.truncate(plan.view().size().x as usize);
    pixels
}

/// Checks every `step`th row: positions are exact, masked pixels unread, and all that a camera sees is drawn.
fn check_against_model(plan: &Plan, step: usize) {
    let (scene, view) = (plan.scene(), plan.view());
    for y in (0..view.size().y).step_by(step) {
        for (x, readings) in readings(plan, y).iter().enumerate() {
            let place = || format!("{:?} {} at {x}, {y}", view.projection(), view.size());
            let hit = |camera| scene.rig.locate(camera, view.ray(x as f64, y.into())?);
            for &(camera, position, _) in readings {
                let hit = hit(camera).unwrap_or_else(|| panic!("{}: no image", place()));
                assert!(
                    hit.pixel.distance(position) <= 0.08 && hit.edge > -0.25,
                    "{}: {position} for {hit:?}",
                    place()
                );
            }
            match readings.iter().map(|reading| u32::from(reading.2)).sum() {
                255 => {}
                0 => assert!(
                    scene
                        .present
                        .iter()
                        .all(|camera| hit(*camera).is_none_or(|hit| hit.edge < 0.25)),
                    "{}: a hole",
                    place()
                ),
                total => panic!("{}: weights add up to {total}", place()),
            }
        }
    }
}

fn check_against_hugin(path: &Path) {
    let rig = Calibration::load(path).unwrap().rig;
    let plan = plan(&rig, rig.canvas, Blend::Feather, &[true; 32]);
    let (mut questions, mut positions) = (String::new(), Vec::new());
    let last = rig.canvas.size().y - 1;
    for y in (0..last).step_by(23).chain([last]) {
        for (x, readings) in readings(&plan, y).iter().enumerate().step_by(13) {
            for (camera, position, _) in readings {
                questions += &format!("{camera} {x} {y}\n");
                positions.push(*position);
            }
        }
    }
    let exact = hugin::camera_pixels(path, &questions);
    assert!(positions.len() > 500 && exact.len() == positions.len());
    let errors =
        (exact.into_iter().zip(positions)).map(|(exact, position)| position.distance(exact));
    let worst = errors.fold(0.0, f64::max);
    println!("{}: at most {worst:.4} px from Hugin", path.display());
    assert!(worst <= 0.1);
}

case!(the_mesh_is_within_a_tenth_of_a_pixel_of_hugin, [NoGpu], {
    project(AWKWARD);
    check_against_hugin(&scratch("rig.pto"));
});

case!(so_are_the_meshes_of_real_rigs, [NoGpu], {
    for project in [
        "gopro-fusion/made",
        "bridge-3fisheye/converted",
        "cemetery/hugin",
        "surround-4fisheye/approx",
    ] {
        check_against_hugin(&data(&format!("rigs/{project}.pto")));
    }
});

/// How far the grey picture in `frame` lies from `scene` in the block of 16x16 pixels where that is most. Each block
/// is measured by one step of Lucas and Kanade's method.
fn greatest_displacement(frame: &Frame, scene: impl Fn(DVec2) -> f64) -> f64 {
    let displacement = |corner: UVec2| {
        let (mut products, mut errors) = (DMat2::ZERO, DVec2::ZERO);
        for pixel in (0..256).map(|at| corner + UVec2::new(at % 16, at / 16)) {
            let at = pixel.as_dvec2();
            let slope = DVec2::AXES.map(|way| scene(at + way / 2.0) - scene(at - way / 2.0));
            let slope = DVec2::from(slope);
            products += DMat2::from_cols(slope * slope.x, slope * slope.y);
            errors += slope * (frame.at(1, pixel.x, pixel.y) / 255.0 - scene(at));
        }
        (products.inverse() * errors).length()
    };
    let (columns, rows) = (frame.info.width() / 16, frame.info.height() / 16);
    (0..columns * rows)
        .map(|block| displacement(16 * UVec2::new(block % columns, block / columns)))
        .fold(0.0, f64::max)
}

case!(
    with_flow_a_distant_scene_is_within_a_tenth_of_a_pixel_of_hugin,
    [NoGpu, TestDriver, Gpu],
    {
        // A pixel of the canvas is a tenth of a degree, as in a panorama that is 3600 wide.
        let rig = |yaw: f64| {
            project(&format!(
                "p f2 w640 h240 v64
i w640 h480 f0 v56 y-17 p2 r3 a0.01 b-0.04 c0.02 d6 e-4 n\"a\"
i w640 h480 f2 v66 y{yaw} p-3 r-4 b0.02 d-5 e3 n\"b\"
"
            ))
        };
        // Rounding, noise and the blur of sampling also count as displacement. Steep slopes keep that small.
        let scene = |at: DVec2| 0.5 + 0.48 * texture(at, 12.0, 6.0);
        let properties = rig(20.0);
        let inputs = [0, 1].map(|camera| {
            let query = |at: u32| format!("{camera} {} {}\n", at % 640, at / 640);
            let queries = String::from_iter((0..640 * 480).map(query));
            let points = hugin::canvas_points(&scratch("rig.pto"), &queries);
            let mut random = fastrand::Rng::with_seed(camera);
            let greys = points
                .iter()
                .map(|it| scene(*it) + 0.01 * (random.f64() - 0.5));
            let greys = Vec::from_iter(greys);
            Frame::paint(&info("RGBx", UVec2::new(640, 480)), |pixel| {
                DVec3::splat(greys[pixel.y as usize * 640 + pixel.x as usize])
            })
        });
        let output = info("RGBA", UVec2::new(640, 240));
        let stitched = |rig: &str| {
            let properties = format!("{rig} blend=multiband parallax=flow interpolation=bicubic");
            greatest_displacement(&stitch(&properties, &inputs, &output), scene)
        };
        let (exact, turned) = (stitched(&properties), stitched(&rig(20.02)));
        println!("{exact:.3} px from Hugin, and {turned:.3} with a camera turned by 0.2");
        assert!(
            exact <= 0.1 && (0.15..0.3).contains(&turned),
            "{exact} and {turned}"
        );
    }
);

case!(the_mesh_follows_the_model_in_every_projection, [NoGpu], {
    use Projection::*;
    let rig = load(AWKWARD);
    let scene = plan(
        &rig,
        View::sphere(UVec2::new(40, 20)),
        Blend::Feather,
        &[true; 4],
    );
    check_against_model(&scene, 1);
    for (projection, size, fov) in [
        (Equirectangular, [700, 420], 360.0),
        (Cylindrical, [300, 200], 200.0),
        (Rectilinear, [333, 211], 150.0),
        (Fisheye, [300, 300], 360.0),
        (Stereographic, [250, 250], 330.0),
        (Cubemap, [330, 220], 90.0),
    ] {
        check_against_model(
            &scene.with_view(View::new(projection, size.into(), fov).rotated(130.0, -25.0, 10.0)),
            3,
        );
    }
});

case!(
    moved_seams_leave_no_hole_and_show_nothing_masked,
    [NoGpu],
    {
        let rig = load(AWKWARD);
        let fixed = plan(&rig, rig.canvas, Blend::Multiband, &[true; 4]);
        // The seams form squares, regardless of what each camera sees.
        let width = sphere::SIZE.x;
        let owner = |texel: u32| ((texel % width / 23 + texel / width / 19) % 4) as u8;
        let moved = fixed.with_seams((0..sphere::SIZE.element_product()).map(owner).collect());
        check_against_model(&moved, 3);
        let cubemap = View::new(Projection::Cubemap, UVec2::new(330, 220), 90.0);
        check_against_model(&moved.with_view(cubemap), 3);
        // The third camera sees everything, so it has the middle of each square that is given to it.
        for square in [2, 6, 10] {
            let texel = DVec2::new(23.0 * f64::from(square) + 11.5, 19.0 * 4.5);
            let pixel = (texel * 1000.0 / f64::from(width)).as_uvec2();
            let found = &readings(&moved, pixel.y)[pixel.x as usize];
            assert!(matches!(found[..], [(2, _, 255)]), "{found:?}");
        }
    }
);

case!(neighbours_fill_in_for_an_absent_camera, [NoGpu], {
    let rig = load(AWKWARD);
    for (blend, present) in [
        (Blend::None, [true, true, false, true]),
        (Blend::Feather, [false, true, true, false]),
    ] {
        let plan = plan(&rig, rig.canvas, blend, &present);
        assert!(
            plan.mesh()
                .layers
                .iter()
                .all(|layer| present[layer.camera as usize])
        );
        check_against_model(&plan, 3);
    }
});

case!(
    renderers_sample_where_the_model_says,
    [NoGpu, TestDriver, Gpu],
    {
        // Red climbs or falls 30 codes per pixel across, and green down, so a tenth of a pixel is 3 codes.
        let zigzag = |at: f64| ((at % 16.0) - 8.0).abs() * 30.0 / 255.0;
        let pattern = |pixel: DVec2| DVec3::new(zigzag(pixel.x), zigzag(pixel.y), 0.0);
        let rig = load(
            "p f0 w400 h240 v60\ni w640 h480 f3 v170 y20 p-15 r30 a-0.05 b0.1 c-0.08 d9 e-4 n\"a\"\n",
        );
        let input = Frame::paint(&info("RGBA", rig.cameras[0].size), pattern);
        let stitched = stitch(
            &format!("pts={}", scratch("rig.pto").display()),
            &[input],
            &info("RGBA", rig.canvas.size()),
        );
        let exact = |pixel: DVec2| {
            rig.cameras[0]
                .project(rig.canvas.ray(pixel.x, pixel.y).unwrap())
                .unwrap()
        };
        stitched.assert_within(
            1.0,
            &Frame::paint(&stitched.info, |pixel| pattern(exact(pixel))),
            "zigzag",
        );
    }
);

case!(
    a_virtual_camera_sees_the_scenery,
    [NoGpu, TestDriver, Gpu],
    {
        let (inputs, output) = (
            capture_all("NV12", [DVec3::ONE; 4], scenery),
            info("I420", UVec2::new(160, 90)),
        );
        for (yaw, pitch) in [(180.0, 0.0), (-70.0, 90.0), (10.0, -60.0)] {
            let view = format!(
                "{} blend=multiband projection=rectilinear fov=90 yaw={yaw} pitch={pitch}",
                fisheyes()
            );
            let truth = Frame::paint(&output, |pixel| {
                let ray = (pixel + 0.5 - size_of(&output) / 2.0)
                    .extend(80.0)
                    .normalize();
                scenery(turned(yaw, pitch) * ray)
            });
            stitch(&view, &inputs, &output).assert_within(2.0, &truth, &view);
        }
    }
);

case!(
    a_small_mask_beside_a_border_is_not_missed,
    [NoGpu, TestDriver, Gpu],
    {
        // The camera's top border lies four pixels above the end of the first row of tiles.
        let (camera, output) = (
            info("RGBx", UVec2::new(128, 72)),
            info("RGBA", UVec2::splat(128)),
        );
        for left in 40..56 {
            let (from, to) = (f64::from(left) - 0.5, f64::from(left) + 0.5);
            let properties = project(&format!(
                "p f0 w128 h128 v40\ni w128 h72 f0 v40 n\"a\"\nk i0 t0 p\"{from} -0.5 {to} -0.5 {to} 0.5 {from} 0.5\"\n"
            ));
            let stitched = stitch(&properties, &[Frame::flat(&camera, DVec3::ONE)], &output);
            let masked: Vec<_> = (0..128)
                .filter(|&x| stitched.at(0, x, 28) < 128.0)
                .collect();
            assert_eq!(masked, [left]);
        }
    }
);

case!(a_view_wider_than_its_projection_warns, [NoGpu], {
    let inputs = capture_all("NV12", [DVec3::ONE; 4], scenery);
    let clips = Vec::from_iter(inputs.iter().map(|it| vec![Clip::of([it, it])]));
    let output = info("NV12", UVec2::new(64, 32));
    for (projection, widest) in [("rectilinear", 179), ("stereographic", 359)] {
        let [(beyond, warnings), (at_limit, none)] = [widest + 1, widest].map(|fov| {
            let properties = format!("{} projection={projection} fov={fov}", fisheyes());
            stitch_clips(&properties, &clips, &output)
        });
        beyond[0].assert_within(0.0, &at_limit[0], projection);
        assert_eq!(none, [""; 0]);
        assert!(
            warnings.len() == 1 && warnings[0].contains(&format!("{widest} degrees")),
            "{warnings:?}"
        );
    }
});

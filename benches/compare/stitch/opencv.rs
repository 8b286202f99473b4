//! What the CPU renderer is compared with: `opencv.py`, given the same positions and weights.

use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use gstnvcodec::testing::stitch::plan::{Field, Layer, NONE, Plan, Settings, TILE};

use super::rigs::TestRig;
use crate::harness::{Measurement, Unit};

pub fn throughput(test_rig: &TestRig, frames: u32) -> Measurement {
    let sizes = [
        test_rig.poses.len() as u32,
        test_rig.size.x,
        test_rig.size.y,
        test_rig.canvas.x,
        test_rig.canvas.y,
        frames,
    ];
    let mut python = Command::new("python3")
        .args(["-c", include_str!("opencv.py")])
        .args(sizes.map(|size| size.to_string()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("python3 is installed");
    let sent = send_layers(
        &test_rig.plan(Settings::default()),
        BufWriter::new(python.stdin.take().unwrap()),
    );
    let output = python.wait_with_output().unwrap();
    assert!(
        sent.is_ok() && output.status.success(),
        "the peer needs OpenCV for Python"
    );
    let text = String::from_utf8(output.stdout).unwrap();
    let figures: Vec<f64> = text
        .split_whitespace()
        .map(|figure| figure.parse().unwrap())
        .collect();
    Measurement {
        cpu_us_per_frame: Some(figures[1]),
        ..Measurement::new(figures[0], Unit::Fps)
    }
}

/// For each layer, as floats: its tile and camera, then x, y and the weight for each pixel.
fn send_layers(plan: &Plan, mut to: impl Write) -> std::io::Result<()> {
    let mesh = plan.mesh();
    let weights = |layer: &Layer, row: usize| match layer.weights {
        NONE => [255.0; TILE],
        index => mesh.weights[index as usize][row].map(f32::from),
    };
    for tile in 0..mesh.tiles.len() {
        for layer in mesh.layers_of(tile) {
            let mut values = vec![tile as f32, layer.camera as f32];
            for field in [Field::X, Field::Y] {
                values.extend((0..TILE).flat_map(|row| mesh.row(layer, field, row)));
            }
            values.extend((0..TILE).flat_map(|row| weights(layer, row)));
            to.write_all(bytemuck::cast_slice(&values))?;
        }
    }
    to.flush()
}

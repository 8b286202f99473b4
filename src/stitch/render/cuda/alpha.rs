//! Draws a frame again, from the full mesh, if it has transparent pixels. `stitch/render/alpha.rs` explains
//! the method.
//!
//! The GPU itself decides whether to, so the host need not wait for it, and an opaque frame costs only a look
//! at its alpha and two launches that end at once.

use std::sync::Arc;

use bytemuck::Zeroable;

use super::arena::{Arena, ArenaPart};
use super::kernels::{AlphaArgs, DrawArgs, KernelLaunch, MAX_CAMERAS};
use crate::convert::cuda::sample::Source;
use crate::driver::cuda::{DeviceBuffer, Stream};
use crate::error::Result;
use crate::stitch::plan::{FullMesh, Mesh, Plan};

pub struct AlphaPass {
    last_transparent: DeviceBuffer,
    frame: u32,
    arena: Arena,
    /// The full mesh of the previous frame's plan.
    mesh: FullMesh,
    /// Where its parts lie, once it is loaded.
    addresses: Option<[u64; 7]>,
}

impl AlphaPass {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            last_transparent: DeviceBuffer::from_slice(stream, &[0u32])?,
            frame: 0,
            arena: Arena::default(),
            mesh: FullMesh::default(),
            addresses: None,
        })
    }

    /// Queues the search for a transparent pixel in `sources`, with which each frame starts.
    ///
    /// # Safety
    /// The textures of `sources` must stay valid until the stream has passed this work, and so must `self`.
    pub unsafe fn search(
        &mut self,
        stream: &Stream,
        sources: &[Source; MAX_CAMERAS],
    ) -> Result<()> {
        self.frame = self.frame.wrapping_add(1);
        // SAFETY: the launch points at what the caller vouches for.
        unsafe { KernelLaunch::FindTransparency(&self.args(sources)).queue(stream) }
    }

    /// Waits for the result of the search.
    pub fn is_transparent(&self, stream: &Stream) -> Result<bool> {
        let mut last_transparent = [0u32];
        self.last_transparent
            .read(stream, 0, &mut last_transparent)?;
        Ok(last_transparent == [self.frame])
    }

    fn args(&self, sources: &[Source; MAX_CAMERAS]) -> AlphaArgs {
        AlphaArgs {
            sources: *sources,
            last_transparent: self.last_transparent.ptr(),
            frame: self.frame,
            ..AlphaArgs::zeroed()
        }
    }

    /// Queues what follows the main pass, whose arguments were `usual`.
    ///
    /// # Safety
    /// Whatever `usual` points at must stay valid until the stream has passed this work, and so must `self`.
    pub unsafe fn redraw(&mut self, stream: &Stream, plan: &Plan, usual: &DrawArgs) -> Result<()> {
        // SAFETY: a launch points at what the caller vouches for, and at this pass's arrays, which are
        // replaced only after the stream has drained.
        let queue = |launch: KernelLaunch| unsafe { launch.queue(stream) };
        if !Arc::ptr_eq(&self.mesh, plan.full_mesh_handle()) {
            (self.mesh, self.addresses) = (plan.full_mesh_handle().clone(), None);
            // A moving view has a new plan for each frame. To wait for the answer is far quicker than to make
            // a full mesh that may not be needed.
            if !self.is_transparent(stream)? {
                return Ok(());
            }
        }
        let [
            full_tiles,
            layers,
            spheres,
            full_weights,
            tables,
            tiles,
            weights,
        ] = self.load(stream, plan.full_mesh())?;
        let args = AlphaArgs {
            full_tiles,
            usual_tiles: usual.tiles,
            usual_layers: usual.layers,
            usual_weights: usual.weights,
            full_layers: layers,
            full_spheres: spheres,
            shifts: usual.shifts,
            full_weights,
            full_tables: tables,
            tiles,
            weights,
            ..self.args(&usual.sources)
        };
        let draw = DrawArgs {
            tiles,
            layers,
            spheres,
            weights,
            tables,
            ..*usual
        };
        queue(KernelLaunch::Weigh(&args, plan.tile_counts().into()))?;
        queue(KernelLaunch::Draw(&draw, plan.tile_counts().into()))
    }

    fn load(&mut self, stream: &Stream, mesh: &Mesh) -> Result<[u64; 7]> {
        if let Some(addresses) = self.addresses {
            return Ok(addresses);
        }
        let parts = [
            ArenaPart::of(&mesh.tiles),
            ArenaPart::of(&mesh.layers),
            ArenaPart::of(&mesh.spheres),
            ArenaPart::of(&mesh.weights),
            ArenaPart::of(&mesh.tables),
            ArenaPart::Scratch(size_of_val(&mesh.tiles[..])),
            ArenaPart::Scratch(size_of_val(&mesh.weights[..])),
        ];
        let addresses = self.arena.load(stream, &parts)?;
        Ok(*self
            .addresses
            .insert(std::array::from_fn(|part| addresses[part])))
    }
}

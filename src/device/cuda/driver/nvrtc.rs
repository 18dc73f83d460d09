//! Compiles kernels at run time. This needs the NVRTC library, but no driver and no GPU.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString},
    ptr,
    sync::LazyLock,
};

use cudarc::nvrtc::{result, sys};

use super::{Compiler, Form, Goal, Image};
use crate::{GpuError, device::Source};

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program was created, and nothing else destroys it.
        unsafe { result::destroy_program(self.0) }.ok();
    }
}

/// Loads NVRTC, and asks what it is. The test device's depends on the goal.
pub(crate) fn compiler(_: Goal) -> Result<Compiler, GpuError> {
    // SAFETY: the library is called only once it has opened, since cudarc panics otherwise. Each call writes the integers
    // that it is given, of which the last are as many as it has just said.
    static FOUND: LazyLock<Option<Compiler>> = LazyLock::new(|| unsafe {
        let [mut major, mut minor, mut count] = [0; 3];
        sys::is_culib_present().then(|| sys::nvrtcVersion(&mut major, &mut minor))?;
        let mut capabilities = Vec::new();
        if major >= 12 {
            sys::nvrtcGetNumSupportedArchs(&mut count);
            capabilities.resize(count as usize, 0u32);
            sys::nvrtcGetSupportedArchs(capabilities.as_mut_ptr().cast());
        }
        Some(Compiler { version: 1000 * major + 10 * minor, capabilities })
    });
    FOUND.clone().ok_or(GpuError::NoLibrary("libnvrtc"))
}

pub(crate) fn compile(source: &Source, goal: Goal) -> Result<Image, GpuError> {
    let compiler = compiler(goal)?;
    let (architecture, is_ptx) = match compiler.form(goal)? {
        Form::Machine(capability) => (format!("-arch=sm_{capability}"), false),
        Form::Ptx(capability) => (format!("-arch=compute_{capability}"), true),
    };
    let image = |code| Image { version: compiler.version, is_ptx, code };
    let _span = tracing::debug_span!("compile", source = source.name).entered();
    let failed = |log: String| GpuError::Compile { name: source.name.into(), log };
    let refused = |error: result::NvrtcError| failed(format!("{:?}", error.0));
    let c = |text: &str| CString::new(text).map_err(|error| failed(error.to_string()));
    let text = c(source.text)?;
    let name = c(source.name)?;
    let headers = source.all_headers().map(|(name, text)| Ok((c(name)?, c(text)?)));
    let headers = headers.collect::<Result<Vec<_>, GpuError>>()?;
    let (names, texts): (Vec<_>, Vec<_>) =
        headers.iter().map(|(name, text)| (name.as_ptr(), text.as_ptr())).unzip();

    let mut options = vec![architecture, "-std=c++17".into(), "-default-device".into()];
    options.extend(source.defines.iter().map(|(name, value)| format!("-D{name}={value}")));
    options.extend(source.snippets.iter().map(|(name, code)| format!("-D{name}={code}")));

    // SAFETY: every string ends in a NUL and outlives the program, and each buffer that NVRTC fills
    // has the size that it has just asked for.
    unsafe {
        let mut raw = ptr::null_mut();
        let count = headers.len() as i32;
        sys::nvrtcCreateProgram(
            &mut raw,
            text.as_ptr(),
            name.as_ptr(),
            count,
            texts.as_ptr(),
            names.as_ptr(),
        )
        .result()
        .map_err(refused)?;
        let program = Program(raw);
        if result::compile_program(program.0, &options).is_err() {
            let log = result::get_program_log(program.0).map_err(refused)?;
            let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
            return Err(failed(log.to_string_lossy().trim().into()));
        }
        if is_ptx {
            return Ok(image(bytemuck::cast_vec(result::get_ptx(program.0).map_err(refused)?)));
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program.0, &mut size).result().map_err(refused)?;
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()).result().map_err(refused)?;
        Ok(image(cubin))
    }
}

//! A buffer on an OpenCL device.

use opencl3::memory::Buffer;

pub struct DeviceBuffer {
    pub buffer: Buffer<u8>,
    pub bytes: usize,
}

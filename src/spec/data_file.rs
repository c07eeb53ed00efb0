//! Finds the elements in `.npy` and raw files.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::{DataFile, Digest, ElementType};

pub struct Contents {
    pub file: DataFile,
    /// Where the elements start.
    pub offset: u64,
    /// A raw file does not say.
    pub element: Option<ElementType>,
}

pub fn digest_file(path: &Path) -> io::Result<Digest> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().into())
}

pub fn inspect(path: &Path) -> io::Result<Contents> {
    let digest = digest_file(path)?;
    let mut file = File::open(path)?;
    let bytes = file.metadata()?.len();
    let mut start = Vec::new();
    file.by_ref().take(12).read_to_end(&mut start)?;
    file.rewind()?;
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let (offset, element) = match (start.strip_prefix(b"\x93NUMPY"), extension.to_str()) {
        // The reader allocates whatever length a header claims for itself.
        (Some([2..=3, _, _, _, high, higher]), _) if (*high, *higher) != (0, 0) => {
            return Err(io::Error::other("its .npy header is too long"));
        }
        (Some(_), _) => read_npy(&mut file, bytes)?,
        (None, Some("npy")) => {
            return Err(io::Error::other("it is not a .npy file; use numpy.save"));
        }
        (None, Some("npz" | "csv" | "txt" | "json" | "gz" | "h5" | "pt" | "mat")) => {
            return Err(io::Error::other("only .npy and raw little-endian files can be read"));
        }
        (None, _) => (0, None),
    };
    Ok(Contents { file: DataFile { origin: path.into(), bytes, digest }, offset, element })
}

fn read_npy(file: &mut File, bytes: u64) -> io::Result<(u64, Option<ElementType>)> {
    let refuse = |cause: String| Err(io::Error::other(cause));
    let header = NpyHeader::from_reader(&mut *file)?;
    let offset = file.stream_position()?;
    let DType::Plain(dtype) = header.dtype() else {
        return refuse("it holds records, not plain numbers".into());
    };
    let bits = dtype.size_field().saturating_mul(8);
    let name = match dtype.type_char() {
        TypeChar::Int => format!("i{bits}"),
        TypeChar::Uint | TypeChar::Bool => format!("u{bits}"),
        TypeChar::Float => format!("f{bits}"),
        TypeChar::Complex => format!("complex{bits}"),
        _ => String::new(),
    };
    let Some((element, lanes)) = ElementType::from_name(&name) else {
        return refuse(format!("its type `{dtype}` is not one that a kernel takes"));
    };
    if dtype.endianness() == Endianness::Big && element.bytes() > 1 {
        return refuse("it is big-endian; save `a.astype(a.dtype.newbyteorder('<'))`".into());
    }
    if header.order() == Order::Fortran
        && header.shape().iter().filter(|&&axis| axis > 1).count() > 1
    {
        return refuse(
            "it is in Fortran order; save `a.ravel(order)` in the order that the kernel reads"
                .into(),
        );
    }
    let unit = lanes * element.bytes() as u64;
    let promised = header.shape().iter().fold(unit, |total, &axis| total.saturating_mul(axis));
    if promised != bytes - offset {
        return refuse(format!(
            "its header promises {promised} bytes, but {} follow",
            bytes - offset
        ));
    }
    Ok((offset, Some(element)))
}

//! Finds the elements in `.npy` and raw files.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::ElementType;
use crate::task::{DataFile, Digest};

const LONGEST_HEADER: u64 = 4096;

pub struct Contents {
    pub file: DataFile,
    /// Where the elements start.
    pub offset: u64,
    /// None for a raw file.
    pub element: Option<ElementType>,
}

pub fn digest_file(path: &Path) -> io::Result<Digest> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Digest::of_file(path)
}

pub fn inspect(path: &Path) -> io::Result<Contents> {
    let digest = digest_file(path)?;
    let mut file = File::open(path)?;
    let bytes = file.metadata()?.len();
    let mut start = Vec::new();
    file.by_ref().take(LONGEST_HEADER).read_to_end(&mut start)?;
    file.rewind()?;
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let (offset, element) = match (start.strip_prefix(b"\x93NUMPY"), extension.to_str()) {
        (Some(rest), _) if !is_safe_header(rest) => {
            return Err(io::Error::other("its header is damaged, or is not that of a plain array"));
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

/// Checks the header's length, nesting and shape, because the `.npy` reader does not limit them.
fn is_safe_header(after_magic: &[u8]) -> bool {
    let text = match *after_magic {
        [1, _, a, b, ref rest @ ..] => rest.get(..u16::from_le_bytes([a, b]).into()),
        [_, _, a, b, 0, 0, ref rest @ ..] => rest.get(..u16::from_le_bytes([a, b]).into()),
        _ => None,
    };
    text.is_some_and(|text| {
        let text = String::from_utf8_lossy(text);
        let mut numbers =
            text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
        let product = numbers.try_fold(1_u64, |product, digits| {
            product.checked_mul(digits.parse::<u64>().ok()?.max(1))
        });
        product.is_some() && text.matches(['(', '[', '{']).count() <= 8
    })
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

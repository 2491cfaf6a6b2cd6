//! Writes the generated files into the repository: the CRDs, parts of the charts, and the reference
//! page.

use std::{error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    for (path, text) in runnel_crds::generated_files()? {
        fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path), text)?;
    }
    Ok(())
}

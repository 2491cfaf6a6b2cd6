use std::{env, error::Error, fs, path::Path};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=runnel");
    let files = ["cluster", "consumers", "resources", "streams"]
        .map(|name| format!("runnel/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    fs::write(
        Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"),
        descriptors.encode_to_vec(),
    )?;
    tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(descriptors)?;
    // Apart, so that reflection does not show it to clients.
    let peers = protox::compile(["runnel/peers/v1/peers.proto"], ["."])?;
    tonic_prost_build::configure().bytes(".").compile_fds(peers)?;
    Ok(())
}

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=runnel");
    let files = ["buffer", "cluster", "connectors", "consumers", "resources", "streams"]
        .map(|name| format!("runnel/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let builder = || tonic_prost_build::configure().bytes(".").codec_path("crate::codec::Codec");
    builder()
        .btree_map(".")
        .enum_attribute(".runnel.v1.Reason", "#[non_exhaustive]")
        .type_attribute(
            ".runnel.v1.DeclareRequest.declaration",
            "#[allow(clippy::large_enum_variant)]",
        )
        .type_attribute(
            ".runnel.v1.ConnectorReport",
            "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]",
        )
        .type_attribute(".runnel.v1.RegionFigures", "#[derive(serde::Serialize)]")
        .type_attribute(".runnel.v1.SubscriptionFigures", "#[derive(serde::Serialize)]")
        .skip_debug([".runnel.v1.UserDeclaration"])
        .compile_fds(descriptors)?;

    // The peer service is compiled separately, so that reflection does not show it to clients.
    let peers = protox::compile(["runnel/peers/v2/peers.proto"], ["."])?;
    fs::write(out.join("peers.bin"), peers.encode_to_vec())?;
    builder().compile_fds(peers)?;
    Ok(())
}

#!/bin/sh
# Builds the Rust library, from within src/. In a checkout, crates/ holds links to its sources, which `R CMD build` replaces with copies.
set -eu

if [ -n "${FITGRAPH_R_LIBRARY:-}" ]; then
  exec cp "$FITGRAPH_R_LIBRARY" libfitgraph_r.a
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/bindings/r"
cp -pRL crates/Cargo.lock crates/src crates/graphs crates/families "$work"
cp -pRL crates/common "$work/bindings"
cp -pRL crates/rust "$work/bindings/r"
sed -e 's|^members = .*|members = ["bindings/r/rust"]|' -e '/^\[\[bench\]\]/,/^$/d' crates/manifest.toml >"$work/Cargo.toml"

target=${CARGO_TARGET_DIR:-$work/target}
PATH=$PATH:$HOME/.cargo/bin cargo build --release --manifest-path "$work/Cargo.toml" --package fitgraph-r --target-dir "$target"
cp "$target/release/libfitgraph_r.a" .

//! Chooses a product's kernels. cuBLAS takes the large ones, but for those with a vector or a tiny result.
//! Small ones do not load it, since that takes longer than a whole fit.

use super::Matmul;
use crate::{
    device::{Arg, GpuSpec, Launch, Operand, Routine},
    ops::{
        linalg::sizes::LARGE,
        support::{NULL, Scratch, THREADS, matvec::Matvec, source},
    },
};

/// Our own kernel takes about a microsecond for each step of 32 terms, in each wave of tiles.
const MAX_STEPS: usize = 16;

/// A batch of traits has no more matrices than multiprocessors. Up to this size, all its products take less time than
/// loading cuBLAS would. A refit's have twice the terms. Fewer matrices may be larger.
const MEDIUM: usize = 256;

impl Matmul {
    pub fn launches(&self, [a, b, c]: [Arg; 3], scratch: &mut Scratch, gpu: &GpuSpec) -> Vec<Launch> {
        // A row of c is also a column.
        let product = if self.sizes[1] == 1 { self.transposed() } else { *self };
        let [batch, rows, columns, terms] = product.sizes;
        let [in_a, in_b] = product.strides;
        let [a, b] = product.ordered([a, b]);
        let tiles = rows.div_ceil(32) * columns.div_ceil(32) * batch;
        let by_columns = product.by_columns();
        let is_large = tiles.div_ceil(4 * gpu.multiprocessors) * terms.div_ceil(32) > MAX_STEPS;

        if is_large && columns == 1 && rows * terms >= 2048 && batch < 1 << 16 {
            let strides = [in_a[0], in_b[0]];
            if by_columns[0] || rows == 1 {
                let matvec = Matvec { batch, rows: terms, columns: rows, strides };
                return matvec.column_sums([a, b, NULL, c], (NULL, 0), scratch, gpu).into();
            } else if rows * batch >= 32 * gpu.multiprocessors || terms <= 4096 || !gpu.libraries {
                return vec![Matvec { batch, rows, columns: terms, strides }.row_products([a, b, NULL, c])];
            }
        }
        let short = [rows.div_ceil(16), columns.div_ceil(16), batch];
        let side = columns.max(terms / 2);
        let is_medium =
            side <= LARGE && batch * rows * side.max(MEDIUM).pow(2) <= MEDIUM.pow(3) * gpu.multiprocessors;
        let (entry, grid) = if rows * columns <= 64 && terms <= 256 {
            ("tiny_products", [(batch * rows * columns).div_ceil(THREADS), 1, 1])
        } else if is_large && is_medium && gpu.capability >= 80 {
            ("medium_product", [rows.div_ceil(64), columns.div_ceil(64), batch])
        } else if is_large && gpu.libraries {
            let operands =
                [0, 1].map(|i| Operand { transposed: by_columns[i], shared: product.strides[i][0] == 0 });
            return vec![
                Routine::Product { batch, sizes: [rows, columns, terms], operands }.launch([a, b, c]),
            ];
        } else if !is_large && gpu.capability >= 80 && (1..=2 * gpu.multiprocessors).contains(&tiles) {
            ("short_product", short)
        } else {
            ("product", [tiles, 1, 1])
        };
        let threads = if entry == "medium_product" { 128 } else { THREADS };
        let launch = source("product", include_str!("kernel.cu")).launch(entry, grid, threads);
        vec![
            launch
                .args([a, b, c])
                .args(product.sizes)
                .args([in_a[0], in_a[1], in_a[3], in_b[0], in_b[2], in_b[3]]),
        ]
    }
}

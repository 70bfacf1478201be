#pragma once

#include "cpu/simd/pack.hpp"
#include "cpu/simd/peaks.hpp"
#include "cpu/simd/quantize.hpp"
#include "cpu/simd/read.hpp"
#include "cpu/simd/store.hpp"

namespace cubemm::cpu {
namespace {

constexpr RowKernels row_kernels() {
  return {read_chunk, widen_chunk, quantize_blocks, find_peaks, lower_row,  is_finite,
          pack_panel, copy_matrix, store_totals,    add_rows,   read_memory};
}

}  // namespace
}  // namespace cubemm::cpu

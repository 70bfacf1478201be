#pragma once

#include "cpu/simd/pack.hpp"
#include "cpu/simd/quantize.hpp"
#include "cpu/simd/store.hpp"

namespace cubemm::cpu {
namespace {

constexpr RowKernels row_kernels() {
  return {load_blocks, apply_scales, round_blocks, quantize_blocks, pack_panel,
          copy_matrix, store_totals, add_multiple, read_memory};
}

}  // namespace
}  // namespace cubemm::cpu

#pragma once

#include "cpu/simd/pack.hpp"
#include "cpu/simd/quantize.hpp"

namespace cubemm::cpu {
namespace {

constexpr RowKernels row_kernels() {
  return {load_blocks, apply_scales, round_blocks, quantize_blocks,
          pack_strip,  store_totals, read_memory};
}

}  // namespace
}  // namespace cubemm::cpu

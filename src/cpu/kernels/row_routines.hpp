#pragma once

#include "cpu/kernels/bounds.hpp"
#include "cpu/kernels/pack.hpp"
#include "cpu/kernels/quantize.hpp"
#include "cpu/kernels/read.hpp"
#include "cpu/kernels/softmax.hpp"
#include "cpu/kernels/store.hpp"

namespace cubemm::cpu {
namespace {

constexpr RowRoutines row_routines() {
  return {read_chunk, widen_chunk, quantize_blocks, find_bounds, lower_row,    is_finite,
          pack_panel, copy_matrix, store_totals,    add_rows,    softmax_step, read_memory};
}

}  // namespace
}  // namespace cubemm::cpu

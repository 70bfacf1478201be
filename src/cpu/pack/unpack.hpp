#pragma once

#include "cpu/kernel_table.hpp"

namespace cubemm::cpu {

/// Copies a packed matrix, from `first_k` on, into rows that are contiguous. `first_k` starts a
/// block, and `elements` gives the length. Only MX types have `scales`.
void unpack_rows(const RowRoutines& routines, const Operand& packed, int64_t first_k,
                 const View& elements, const View& scales);

}  // namespace cubemm::cpu

// Runs a batch of dense products, after recasting it in the form that runs fastest.
#pragma once

#include <span>

#include "cpu/machine.hpp"
#include "cubemm/core/product.hpp"

namespace cubemm {

/// Recasts c = a b^T as c^T = b a^T where that runs faster, and says whether it did.
bool transpose_if_faster(Product& product);

/// `batch` is checked, and its output may overlap its inputs. With `any_order`, the order of
/// additions may follow the shape, though never the thread count.
void run_batch(const Product& batch, std::span<const BatchAxis> outer, bool any_order,
               const cpu::Machine& machine);

}  // namespace cubemm

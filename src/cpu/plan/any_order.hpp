// Dense products whose order of additions may follow their shape, though never the thread count.
#pragma once

#include <span>

#include "cubemm/core/product.hpp"
#include "cubemm/core/shape.hpp"

namespace cubemm::cpu {

/// Recasts c = a b^T as c^T = b a^T where that runs faster, and says whether it did.
bool transpose_if_faster(Product& product);

/// Like `launch`, after recasting the batch in the form that runs fastest.
void launch_in_any_order(const Product& original, std::span<const BatchAxis> outer);

}  // namespace cubemm::cpu

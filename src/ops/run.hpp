// From checked products to the CPU engine.
#pragma once

#include <optional>
#include <span>

#include "cubemm/core/executor.hpp"
#include "cubemm/core/product.hpp"
#include "cubemm/core/shape.hpp"

namespace cubemm {

/// For groups whose outputs overlap nothing.
void launch_groups(std::span<const Product> groups, std::optional<DType> activations,
                   int threads = num_threads());

/// The same, through temporaries if an output overlaps an input or, with `check_outputs`, another.
void run_groups(std::span<const Product> groups, std::optional<DType> activations,
                bool check_outputs);

/// Runs a dense batch, through a temporary if need be. With `any_order`, sums take whichever order
/// is fastest for the shape.
void run_batch(const Product& batch, std::span<const BatchAxis> outer, bool any_order);

}  // namespace cubemm

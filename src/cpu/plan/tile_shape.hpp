// How a product is cut into tiles, from its shape and the cache size.
#pragma once

#include "cpu/plan/plan.hpp"
#include "cpu/tuning.hpp"
#include "cubemm/core/product.hpp"
#include "cubemm/cpu/sum_order.hpp"

namespace cubemm::cpu {

/// A rough time in cycles, from the multiplications, the weights and the output.
double cost_of(const KernelChoice& choice, int64_t rows, int64_t cols, int64_t k);

/// Some of the threads, and the tiles that they need to even out.
struct Share {
  int64_t workers;
  int64_t tiles;
};

TileShape shape_tiles(const Product& product, const KernelChoice& choice, SumOrder order,
                      Share share, const CacheBudget& budget);

}  // namespace cubemm::cpu

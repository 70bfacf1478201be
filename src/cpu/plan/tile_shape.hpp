// How a product is cut into tiles, from its shape and the cache size.
#pragma once

#include "cpu/plan/kernel_choice.hpp"
#include "cubemm/cpu/engine.hpp"

namespace cubemm::cpu {

/// A rough time in cycles, from the multiplications, the weights and the output.
double cost_of(const KernelChoice& choice, int64_t rows, int64_t cols, int64_t k);

/// One product's share of the threads, and of the tiles that they need to even out.
struct Share {
  int64_t workers;
  int64_t tiles;
};

struct TileShape {
  int64_t rows;
  int64_t cols;    // rows of the weights
  int64_t window;  // of K, for A
  bool keeps_weights = false;
};

TileShape shape_tiles(const Product& product, const KernelChoice& choice, SumOrder order,
                      Share share, int64_t l2_bytes);

}  // namespace cubemm::cpu

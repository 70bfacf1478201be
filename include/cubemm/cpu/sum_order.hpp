#pragma once

#include <cstdint>

namespace cubemm::cpu {

/// How the products of one output are added up.
enum class SumOrder : uint8_t {
  /// Along K. A row's bits then depend on neither the tiling, the other rows nor packing.
  kSequential,
  /// Each vector lane takes a share of K, and the bits depend on the K windows. Dense weights with
  /// contiguous rows are then read in place, which is faster for very few rows or columns.
  kInLanes,
};

}  // namespace cubemm::cpu

// Whether views may share memory. The answers err towards yes.
#pragma once

#include <span>

#include "cubemm/tile/engine.hpp"

namespace cubemm {

/// The addresses from a view's lowest byte to just past its highest.
struct Extent {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  bool overlaps(Extent other) const { return begin < other.end && other.begin < end; }
};

Extent extent_of(const ConstView& view);
bool overlaps_itself(const ConstView& view);

/// Whether any output overlaps an input or, with `among_outputs`, another output.
bool outputs_overlap(std::span<const Product> groups, bool among_outputs);

}  // namespace cubemm

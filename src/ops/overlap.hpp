// Whether views may share memory. The answers err towards yes.
#pragma once

#include <span>

#include "cubemm/core/product.hpp"
#include "cubemm/core/shape.hpp"

namespace cubemm {

/// The addresses from a view's lowest byte to just past its highest.
struct Extent {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  bool overlaps(Extent other) const { return begin < other.end && other.begin < end; }
};

/// `stride` says which of the outer axes' strides is this view's.
Extent extent_of(const ConstView& view, std::span<const BatchAxis> outer = {},
                 int64_t BatchAxis::* stride = &BatchAxis::c_stride);
inline Extent extent_of(std::span<const std::byte> bytes) {
  const auto first = reinterpret_cast<uintptr_t>(bytes.data());
  return bytes.empty() ? Extent{} : Extent{first, first + bytes.size()};
}
/// All of each matrix that a packed operand has rows of.
Extent packed_extent(const Operand& packed);
bool overlaps_itself(const ConstView& out, std::span<const BatchAxis> outer = {});
bool overlaps(const Operand& input, Extent written);

bool output_overlaps(const Product& batch, std::span<const BatchAxis> outer);

/// Whether any output overlaps an input or, with `among_outputs`, another output.
bool outputs_overlap(std::span<const Product> groups, bool among_outputs);

/// Visits each matrix of an output, the groups fastest and then the outer axes in order.
template <class Visit>
void for_each_matrix(const View& out, std::span<const BatchAxis> outer, const Visit& visit) {
  if (outer.empty()) {
    for (int64_t group = 0; group < out.groups; ++group) visit(out.group(group));
    return;
  }
  View part = out;
  for (int64_t i = 0; i < outer.back().count; ++i, part.data += outer.back().c_stride) {
    for_each_matrix(part, outer.first(outer.size() - 1), visit);
  }
}

}  // namespace cubemm

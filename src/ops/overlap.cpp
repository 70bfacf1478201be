#include "ops/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "cubemm/core/limits.hpp"

namespace cubemm {

namespace {

struct Axis {
  int64_t stride;
  int64_t count;
};

std::array<Axis, 3> axes_of(const ConstView& view) {
  return {{{view.col_stride, view.units_per_row()},
           {view.row_stride, view.rows},
           {view.group_stride, view.groups}}};
}

template <class Hits>
bool any_part(const Operand& input, const Hits& hits) {
  if (input.packed) return hits(packed_extent(input));
  return hits(extent_of(input.elements)) || (is_mx(input.type()) && hits(extent_of(input.scales)));
}

}  // namespace

Extent extent_of(const ConstView& view, std::span<const BatchAxis> outer,
                 int64_t BatchAxis::* stride) {
  if (view.empty()) return {};
  const auto first = reinterpret_cast<uintptr_t>(view.data);
  Extent extent{first, first + view.unit_bytes()};
  const auto include = [&](Axis axis) {
    const int64_t reach = axis.stride * (axis.count - 1);
    extent.begin += std::min<int64_t>(reach, 0);
    extent.end += std::max<int64_t>(reach, 0);
  };
  for (const Axis axis : axes_of(view)) include(axis);
  for (const BatchAxis& axis : outer) include({axis.*stride, axis.count});
  return extent;
}

Extent packed_extent(const Operand& packed) {
  const ConstView& stack = packed.elements;
  const int64_t bytes = packed.packed.value_or(PackedRows{}).matrix_bytes;
  return extent_of({stack.data, DType::kInt8, stack.groups, 1, bytes, stack.group_stride, 0, 1});
}

bool overlaps_itself(const ConstView& out, std::span<const BatchAxis> outer) {
  if (out.empty()) return false;
  std::array<Axis, kMaxBatchAxes + 3> storage;
  size_t count = 0;
  const auto include = [&](Axis axis) {
    if (axis.count > 1) storage[count++] = {std::abs(axis.stride), axis.count};
  };
  for (const Axis axis : axes_of(out)) include(axis);
  for (const BatchAxis& axis : outer) include({axis.c_stride, axis.count});
  const std::span axes(storage.data(), count);
  if (!std::ranges::is_sorted(axes, {}, &Axis::stride)) std::ranges::sort(axes, {}, &Axis::stride);
  int64_t reach = out.unit_bytes();
  for (const Axis axis : axes) {
    if (axis.stride < reach) return true;
    reach += axis.stride * (axis.count - 1);
  }
  return false;
}

bool overlaps(const Operand& input, Extent written) {
  return any_part(input, [&](Extent read) { return read.overlaps(written); });
}

bool output_overlaps(const Product& batch, std::span<const BatchAxis> outer) {
  const Extent written = extent_of(batch.c, outer);
  return written.overlaps(extent_of(batch.bias)) ||
         written.overlaps(extent_of(batch.a.elements, outer, &BatchAxis::a_stride)) ||
         written.overlaps(batch.b.packed
                              ? packed_extent(batch.b)
                              : extent_of(batch.b.elements, outer, &BatchAxis::b_stride));
}

bool outputs_overlap(std::span<const Product> groups, bool among_outputs) {
  std::vector<Extent> outputs;
  outputs.reserve(groups.size());
  for (const Product& group : groups) outputs.push_back(extent_of(group.c));
  std::ranges::sort(outputs, {}, &Extent::begin);
  for (size_t i = 1; i < outputs.size(); ++i) {
    if (among_outputs && outputs[i].begin < outputs[i - 1].end) return true;
    outputs[i].end = std::max(outputs[i].end, outputs[i - 1].end);
  }
  const auto hits_an_output = [&](Extent input) {
    const auto output = std::ranges::upper_bound(outputs, input.begin, {}, &Extent::end);
    return output != outputs.end() && output->overlaps(input);
  };
  return std::ranges::any_of(groups, [&](const Product& group) {
    return any_part(group.a, hits_an_output) || any_part(group.b, hits_an_output) ||
           hits_an_output(extent_of(group.bias));
  });
}

}  // namespace cubemm

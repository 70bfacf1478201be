#include "device/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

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

/// Packed weights are the library's own memory, which no output can be.
template <class Overlaps>
bool any_input(const Product& group, Overlaps overlaps) {
  const auto reads = [&](const Operand& operand) {
    return !operand.packed && (overlaps(extent_of(operand.elements)) ||
                               (is_mx(operand.type()) && overlaps(extent_of(operand.scales))));
  };
  return reads(group.a) || reads(group.b) || overlaps(extent_of(group.bias));
}

}  // namespace

Extent extent_of(const ConstView& view) {
  if (view.empty()) return {};
  const auto first = reinterpret_cast<uintptr_t>(view.data);
  Extent extent{first, first + view.unit_bytes()};
  for (const auto [stride, count] : axes_of(view)) {
    (stride < 0 ? extent.begin : extent.end) += stride * (count - 1);
  }
  return extent;
}

bool overlaps_itself(const ConstView& view) {
  if (view.empty()) return false;
  auto axes = axes_of(view);
  std::ranges::sort(axes, {}, [](Axis axis) { return std::abs(axis.stride); });
  int64_t reach = view.unit_bytes();
  for (const auto [stride, count] : axes) {
    if (count > 1 && std::abs(stride) < reach) return true;
    reach += std::abs(stride) * (count - 1);
  }
  return false;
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
  return std::ranges::any_of(
      groups, [&](const Product& group) { return any_input(group, hits_an_output); });
}

}  // namespace cubemm

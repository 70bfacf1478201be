#include "ops/checks.hpp"

#include <algorithm>
#include <string>

#include "cubemm/core/error.hpp"

namespace cubemm {

namespace {

/// Of the axes that step, the outermost first.
std::string strides_text(const View& out, std::span<const BatchAxis> outer) {
  std::string text;
  const auto prepend = [&](int64_t count, int64_t stride) {
    if (count > 1) text = std::to_string(stride) + (text.empty() ? "" : ", ") + text;
  };
  prepend(out.cols, out.col_stride);
  prepend(out.rows, out.row_stride);
  prepend(out.groups, out.group_stride);
  for (const BatchAxis& axis : outer) prepend(axis.count, axis.c_stride);
  return text;
}

std::vector<int32_t> checked_rows(const char* name, std::span<const int64_t> index, int64_t rows,
                                  const char* array) {
  const int64_t limit = std::min(rows, int64_t{INT32_MAX} + 1);
  for (size_t i = 0; i < index.size(); ++i) {
    if (index[i] >= 0 && index[i] < limit) continue;
    fail(name, "[", i, "] is ", index[i], "; expected a row of ", array, ", from 0 and below ",
         limit);
  }
  return {index.begin(), index.end()};
}

}  // namespace

void check_float(std::string_view name, const ConstView& view) {
  if (is_float(view.type)) return;
  fail<TypeError>(name, " is ", name_of(view.type), "; expected float32, float16 or bfloat16");
}

void check_mx(std::string_view name, DType type) {
  if (!is_mx(type)) fail<TypeError>(name, " is ", name_of(type), "; expected an MX format");
}

void check_unpacked(std::string_view name, const Operand& operand) {
  if (operand.packed) fail<TypeError>(name, " is packed; expected an unpacked tensor");
  check_operand(name, operand);
}

void check_activation_operand(const Operand& x) {
  if (is_gguf(x.type())) {
    fail<TypeError>("x is ", name_of(x.type()),
                    ", which only weights may be; expected a float type, int8 or MX");
  }
  check_unpacked("x", x);
}

void check_count(std::string_view name, int64_t entries, int64_t groups) {
  if (entries == groups) return;
  fail(name, " has ", entries, " entries; expected ", groups, ", one for each group");
}

void check_scatter_count(int64_t entries, int64_t m) {
  if (entries == m) return;
  fail("scatter has ", entries, " entries; expected ", m, ", one for each row of the product");
}

std::vector<int32_t> checked_gather(std::span<const int64_t> gather, int64_t rows) {
  return checked_rows("gather", gather, rows, "x");
}

std::vector<int32_t> checked_scatter(std::span<const int64_t> scatter, int64_t m, int64_t rows) {
  check_scatter_count(std::ssize(scatter), m);
  std::vector<int32_t> checked = checked_rows("scatter", scatter, rows, "out");
  std::vector<bool> is_taken(m == 0 ? 0 : std::ranges::max(scatter) + 1);
  for (int64_t i = 0; i < m; is_taken[scatter[i++]] = true) {
    if (!is_taken[scatter[i]]) continue;
    fail("scatter[", i, "] is ", scatter[i], ", as is an earlier entry; expected each row once");
  }
  return checked;
}

void check_ends(std::span<const int64_t> ends, int64_t groups, int64_t extent,
                std::string_view along) {
  check_count("offs", std::ssize(ends), groups);
  int64_t previous = 0;
  for (size_t group = 0; group < ends.size(); previous = ends[group++]) {
    if (ends[group] < previous || ends[group] > extent) {
      fail("offs[", group, "] is ", ends[group], "; expected ", previous, " to ", extent,
           ", since ends rise and stay within ", along);
    }
  }
}

void check_output(std::string_view name, const View& out, int64_t groups, int64_t rows,
                  int64_t cols, std::span<const BatchAxis> outer) {
  check_shape(name, out, groups, rows, cols);
  if (outer.size() > kMaxBatchAxes) {
    fail("the batch has ", outer.size(), " outer axes; expected at most ", kMaxBatchAxes);
  }
  int64_t matrices = std::max<int64_t>(groups, 1);
  for (const BatchAxis& axis : outer) {
    check_size(name, axis.count, matrices, std::max<int64_t>(rows * cols, 1));
    matrices *= axis.count;
  }
  if (matrices > 0 && overlaps_itself(out, outer)) {
    fail(name, " has strides of ", strides_text(out, outer),
         " bytes; expected strides that keep its elements apart");
  }
}

void check_unpack(const Operand& packed, const View& elements, const View& scales) {
  if (!packed.packed) fail<TypeError>("w is not packed; expected what pack returns");
  check_operand("w", packed);
  if (elements.type != packed.type()) {
    fail<TypeError>("elements is ", name_of(elements.type), "; expected ", name_of(packed.type()));
  }
  check_shape("elements", elements, packed.groups(), packed.rows(), packed.k());
  check_operand("elements", {elements, scales});
  check_contiguous_rows("elements", elements);
  check_apart("elements", extent_of(elements), packed);
  if (is_mx(packed.type())) {
    check_contiguous_rows("scales", scales);
    check_apart("scales", extent_of(scales), packed);
    check_apart("scales", extent_of(scales), elements);
  }
}

void check_packed_memory(std::span<const uint8_t> memory, int64_t bytes) {
  if (std::ssize(memory) >= bytes) return;
  fail("memory has ", memory.size(), " bytes; expected at least ", bytes, ", as packed_bytes says");
}

void check_contiguous_rows(std::string_view name, const View& out) {
  if (out.empty()) return;
  if ((out.col_stride != out.unit_bytes() && out.units_per_row() > 1) || overlaps_itself(out)) {
    fail(name, " has strides of ", out.row_stride, " and ", out.col_stride,
         " bytes; expected separate, contiguous rows");
  }
}

void check_apart(std::string_view name, Extent out, const Operand& other) {
  if (overlaps(other, out)) {
    fail(name, " overlaps another argument; expected memory of its own");
  }
}

}  // namespace cubemm

// Argument checks that the operations share. Each names the argument, its value and what it needs.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cubemm/core/limits.hpp"
#include "cubemm/core/product.hpp"
#include "cubemm/core/shape.hpp"
#include "cubemm/ops/output.hpp"
#include "ops/overlap.hpp"

namespace cubemm {

void check_float(std::string_view name, const ConstView& view);
void check_mx(std::string_view name, DType type);
void check_unpacked(std::string_view name, const Operand& operand);
/// For x, which is neither packed nor in a format that only weights have.
void check_activation_operand(const Operand& x);

void check_activations(std::optional<DType> activations);

/// That a list has one entry for each group.
void check_count(std::string_view name, int64_t entries, int64_t groups);
void check_scatter_count(int64_t entries, int64_t m);

/// `ends` has one entry for each group, and rises to at most `extent`, which `along` describes.
void check_ends(std::span<const int64_t> ends, int64_t groups, int64_t extent,
                std::string_view along);

/// Each returns the row numbers as int32. `rows` counts x's rows for gather, and out's for scatter.
std::vector<int32_t> checked_gather(std::span<const int64_t> gather, int64_t rows);
std::vector<int32_t> checked_scatter(std::span<const int64_t> scatter, int64_t m, int64_t rows);

/// That `elements` and `scales` can take the weights that were packed.
void check_unpack(const Operand& packed, const View& elements, const View& scales);
/// That `memory` holds the `bytes` that packed_bytes asked for.
void check_packed_memory(std::span<const uint8_t> memory, int64_t bytes);

void check_contiguous_rows(std::string_view name, const View& out);
void check_apart(std::string_view name, Extent out, const Operand& other);

struct OperandNames {
  const char* a;
  const char* b;
  const char* c;
};
inline constexpr OperandNames kLinearNames{"x", "w", "out"};

void check_types(const OperandNames& names, const Product& product,
                 std::optional<DType> activations);

/// Refuses int8 products that could wrap, whatever their values.
void check_fits_int32(const Product& product, std::span<const BatchAxis> outer = {});

}  // namespace cubemm

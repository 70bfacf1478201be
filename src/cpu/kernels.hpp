// The contract between the engine, which is compiled for any CPU, and each instruction set's code.
#pragma once

#include <array>
#include <optional>

#include "cubemm/core/view.hpp"
#include "cubemm/cpu/panel.hpp"

namespace cubemm::cpu {

/// Part of a row on its way between formats: value i is values[i] * scales[i / 32].
struct RowChunk {
  static constexpr int kBlocks = 16;
  static constexpr int kLength = kBlocks * kMxBlock;

  alignas(kCacheLine) float values[kLength];
  float scales[kBlocks];
  int blocks = 0;
  bool scaled = false;  // otherwise `scales` is unset
};

/// Up to 16 rows of unpacked weights to pack into one strip.
struct PackJob {
  ConstView elements;
  ConstView scales;
  uint8_t* strip;
  Lookahead ahead;
};

/// Rows of 64 totals to add up, round and store contiguously.
struct StoreJob {
  const float* totals;  // [rows][terms][64]
  int terms;
  const float* bias;  // [64], or null
  int64_t rows;
  DType type;
  uint8_t* out;
  int64_t out_stride;
};

/// Everything that is not a multiplication.
struct RowKernels {
  /// Widens whole blocks of contiguous floats or MX elements.
  void (*load)(DType type, const uint8_t* source, int blocks, float* values);
  /// Multiplies the scales into the values.
  void (*apply_scales)(RowChunk& chunk);
  /// Rounds an unscaled chunk to an MX format or kInt8.
  void (*round)(DType format, RowChunk& chunk);
  void (*quantize)(DType format, ScaleRounding rounding, const RowChunk& chunk, uint8_t* elements,
                   uint8_t* scales);
  void (*pack_strip)(const PackJob& job);
  void (*store)(const StoreJob& job);
  /// Reads every cache line, as fast as this instruction set can.
  void (*read_memory)(const uint8_t* data, int64_t bytes);
};

/// How one call's activations meet its weights.
struct Pairing {
  DType source;                   // the activations as stored
  std::optional<DType> rounding;  // applied to them first
  DType values;                   // what they are after that
  DType weights;
  int terms;  // rows that each activation row is split into, whose totals add up to its result
};

/// totals [rows][64] = or += a [blocks][rows] * b. The order of additions for an output depends on
/// nothing but the family and the types.
struct MultiplyJob {
  DType format;
  const uint8_t* a;
  Panel b;
  int64_t rows;
  int64_t blocks;  // at least 1
  int columns;     // the others may be left unset
  float* totals;   // has room for kSpareRows more rows
  bool accumulate;
  Lookahead ahead;
  View output;  // where the totals go next, to fetch meanwhile; empty before the last window
};

/// Rows past the last that a kernel may read from `a` or write to `totals`.
inline constexpr int kSpareRows = 32;

/// One way to multiply: fp32, bf16 pairs or int8 quads, on one instruction set.
struct Family {
  const char* name;
  int block_bytes;  // of one row's 32 activations
  int row_unit;     // rows of the register tile
  int memory_bound_rows;
  bool is_matrix_unit;  // so fast that A must stay in L2, and splitting floats into terms pays
  /// Writes one row's chunk, its blocks `stride` apart and its terms next to each other.
  ExponentRange (*lay_out)(const Pairing& pairing, const RowChunk& chunk, uint8_t* a,
                           int64_t stride);
  /// By weight format; null where the family cannot be exact.
  std::array<void (*)(const MultiplyJob&), kMxFormats.size()> multiply;
  /// Runs the multiply instruction for a few milliseconds and returns the operations done.
  double (*spin)();
};

extern const RowKernels kPortableRows, kAvx2Rows, kAvx512Rows;
extern const Family kPortableFp32, kAvx2Fp32, kAvx2Int8, kAvx512Fp32, kAvx512Int8, kVnniInt8,
    kVbmiInt8, kAvx512Bf16, kAmxBf16;

}  // namespace cubemm::cpu

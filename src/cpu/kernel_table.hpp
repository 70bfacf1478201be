// The type of a row of the kernel table, and the jobs that it takes; instruction_sets.cpp lists the
// rows. This is the contract between the engine, which is compiled for any CPU, and the code in
// kernels/, which is compiled once for each instruction set.
#pragma once

#include <optional>

#include "cpu/pack/panel.hpp"
#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/shape.hpp"
#include "cubemm/core/view.hpp"

namespace cubemm::cpu {

/// Part of a row, or a few short rows, on the way between formats. Rows are padded to whole blocks
/// with zeros. Each array has room for a vector past its last block.
struct RowChunk {
  static constexpr int kBlocks = 64;
  static constexpr int kLength = kBlocks * kScaleBlock;

  // As `type` stores them, unless that is float32. int8 has float32 scales.
  alignas(kCacheLine) uint8_t codes[2 * kLength + kCacheLine];
  uint8_t scale_codes[4 * kBlocks + kCacheLine];
  // Once they are widened.
  float values[kLength + kLineColumns];
  float scales[kBlocks];

  DType type;
  int rows;
  int row_blocks;

  [[gnu::always_inline]] int blocks() const { return rows * row_blocks; }
};

/// Unpacked weights, with any strides, to pack. Their panels follow each other, all laid out like
/// the first. Dense ones may be a stack.
struct PackJob {
  ConstView elements;
  ConstView scales;
  uint8_t* panel;
  PrefetchRange ahead;
  PrefetchRange scales_ahead{};
};

/// Rows of sums over K, before the epilogue: int32 for dense int8 operands, and float32 otherwise.
struct Totals {
  float* data = nullptr;
  int64_t stride = 0;           // in elements; a multiple of 16, all of which may be read
  const float* bias = nullptr;  // one padded row of the same type, or null
};

/// Applies the epilogue to totals, and stores them in a stack whose rows are contiguous.
struct StoreJob {
  View out;
  Totals totals;
  int terms = 1;  // consecutive rows of totals that add up to one output row
  bool is_integer = false;
  Epilogue epilogue{};
  Gate gate{};
  Totals up{};                        // where the gate has separate up rows
  const int32_t* out_rows = nullptr;  // if set, row i goes to this row of `out`'s memory
};

/// Takes a block of attention's scores into each row's running softmax. Strides are multiples
/// of 16.
struct SoftmaxJob {
  Totals scores;  // become e^(scale * score + mask - largest)
  int64_t rows;
  int64_t cols;
  float scale;
  /// With the scores' stride, and -infinity from `cols` to a multiple of 16. Its rows repeat.
  const float* mask;
  int64_t mask_rows;
  float* largest;  // of each row's masked scores so far
  // These two are kept relative to that.
  float* totals;
  Totals sums;
};

/// An instruction set's routines for everything but multiplying.
struct RowRoutines {
  /// Takes any strides. The region starts on a block, and fits the chunk.
  void (*read)(const Operand& source, Region region, RowChunk& chunk);
  /// Sets the chunk's values, and its scales if its type has any.
  void (*widen)(RowChunk& chunk, bool applies_scales);
  /// Rounds a chunk as it was read to an MX format or kInt8. It writes whole blocks, which may be
  /// the chunk's own.
  void (*quantize)(DType format, ScaleRounding rounding, RowChunk& chunk, uint8_t* elements,
                   uint8_t* scales);
  /// Gives each row's bound, as exponents.hpp defines it. Rows of floats share the chunk's bound
  /// unless that is huge: a lower one only decides whether to look for overflow, and changes no
  /// result.
  void (*find_bounds)(const RowChunk& chunk, int16_t* bounds);
  /// Multiplies one row of the chunk by 2^-kLowering.
  void (*lower)(RowChunk& chunk, int row);
  /// Takes float32 or bfloat16 rows that are contiguous.
  bool (*is_finite)(const ConstView& matrix);
  void (*pack)(const PackJob& job);
  /// Copies a stack of matrices of whole bytes between any strides.
  void (*copy)(const ConstView& from, const View& to);
  void (*store)(const StoreJob& job);
  /// Adds `sums.rows` rows of totals, each times its weight, to the rows that `scatter` names.
  void (*add_rows)(const Totals& totals, Scatter scatter, const View& sums);
  void (*softmax)(const SoftmaxJob& job);
  /// Reads every cache line, as fast as this instruction set can.
  void (*read_memory)(const uint8_t* data, int64_t bytes);
};

/// The types of one product's operands.
struct OperandFormats {
  DType source;                   // the activations as stored
  std::optional<DType> rounding;  // applied to them first
  DType values;                   // what they are after that
  DType weights;

  bool operator==(const OperandFormats&) const = default;
};

/// Where converted activations go: rows of blocks.
struct ActivationBlocks {
  uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t block_stride = 0;
};

/// Activations as a kernel reads them. Where it takes K in blocks, the rows of one block are
/// neighbours, so `row_stride` is the kernel's block_bytes.
struct Activations {
  const uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t step = 0;  // to the next block or, for dense weights, the next four bytes
  int64_t group_stride = 0;
};

struct SumRows {
  uint8_t* data = nullptr;
  int64_t stride = 0;
};

/// A stack of dense activations with contiguous rows, to convert for dense weights.
struct CopyInJob {
  const Operand& rows;
  int64_t first_k;
  int64_t k;
  ActivationBlocks to;
  int32_t* row_offsets;  // int8: gains what cancels the weights' flipped sign bit
};

/// One call of a macro-kernel: totals [rows][columns] = or += a * b. The order of additions for an
/// output depends on nothing but the kernel and the types.
struct MultiplyJob {
  Activations a;
  Panel b;
  int64_t rows;
  int64_t k;             // at least 1
  int64_t first_column;  // a multiple of 16; those before it may be skipped
  int64_t columns;
  SumRows totals;  // may be written up to the next 16 columns, or up to 64 where K is in blocks
  bool accumulate;
  PrefetchRange ahead;
  PrefetchRange output;  // where the sums go next
  /// If set, takes the sums in place of `totals`, and nothing past them. Where K is in blocks, the
  /// columns must then fill their panels.
  SumRows out{};
  int64_t out_unit = 4;  // or 2, where the kernel stores_bf16
  float factor = 1;      // multiplies float sums as they are stored
  // With dense weights:
  int64_t groups = 1;  // whose rows follow each other in `totals`
  int64_t out_group_stride = 0;
  const int32_t* row_offsets = nullptr;  // added to the sums of each row of `a`
};

/// The same for dense weights that are never packed.
struct AsStoredJob {
  Activations a;  // with contiguous rows
  ConstView b;    // [columns, k]
  int64_t rows;
  float* totals;
  int64_t totals_stride;
  bool accumulate;
  const int32_t* row_offsets;  // or null
  PrefetchRange ahead;         // for inner products
  float factor = 1;            // for streams, as in MultiplyJob
};

/// What a kernel does with activations of one type.
struct ActivationRoutines {
  bool is_exact = false;  // whether the kernel takes them at all
  int lift = 0;           // see exponents.hpp
  void (*copy_in)(const CopyInJob&) = nullptr;
};

/// What a kernel does with weights of one type. `multiply` is null if it does not take them.
struct WeightRoutines {
  /// Decodes the weights in registers, again for each register tile.
  void (*multiply)(const MultiplyJob&) = nullptr;
  /// Expands them into L1 once, with the same bits. It takes only one product with more than
  /// `most_decoding_rows`, where it is faster.
  void (*multiply_expanded)(const MultiplyJob&) = nullptr;
  int most_decoding_rows = INT32_MAX;
  /// Gives the same bits too, from dense weights that are contiguous along either axis.
  void (*stream)(const AsStoredJob&) = nullptr;
  /// Each lane sums its own share of K. Takes contiguous rows, of `a` padded to whole vectors.
  void (*inner_products)(const AsStoredJob&) = nullptr;
  int lift = 0;
  bool adds_scale_exponents = false;  // to multiply the activations' scale by the weights'
};

/// One way to multiply, such as float32, bf16 pairs or int8 quads, on one instruction set.
struct Kernel {
  const char* name;
  int block_length;  // of K
  int step_length;   // of K, for one dot instruction
  int block_bytes;   // of one row's block of activations
  int mr;            // rows of the tallest register tile
  /// With fewer rows than this, the kernel waits for its weights.
  int memory_bound_rows;
  std::optional<DType> native;  // the activations that need no conversion
  bool stores_bf16;
  bool scales_blocks;  // multiplies the sum of each block by the activations' scale
  /// Runs the multiply instruction for a few milliseconds and returns the operations done.
  double (*spin)();
  /// Converts a chunk of activations, of the type `formats.values`.
  void (*lay_out)(const OperandFormats& formats, RowChunk& chunk, ActivationBlocks to) = nullptr;
  ByType<ActivationRoutines> activations{};
  ByType<WeightRoutines> weights{};
};

}  // namespace cubemm::cpu

// NumPy arrays and PyTorch tensors, without copying and without linking against PyTorch.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "cubemm/core/view.hpp"

namespace cubemm::python {

namespace nb = nanobind;

inline constexpr int kMaxRank = 16;

struct Dims {
  std::array<int64_t, kMaxRank> extents{};
  int rank = 0;

  int64_t last() const { return extents[rank - 1]; }
  Dims with_last(int64_t extent) const;
  Dims without_last() const;
  nb::tuple tuple() const;
  std::string text() const;
  bool operator==(const Dims&) const = default;
};

/// Whether NumPy and PyTorch have this type, under the same name.
constexpr bool is_dense(DType type) {
  return is_float(type) || type == DType::kInt8 || type == DType::kInt32;
}

enum class Library : uint8_t { kNumpy, kTorch };

/// How an array's leading axes become a view's groups and rows.
enum class Fold : uint8_t {
  kRows,   // all of them are rows
  kStack,  // the last is rows, and the others are groups
};

class Array {
 public:
  /// Throws TypeError unless `object` is an array in CPU memory. `name` must outlive the Array.
  Array(const char* name, nb::handle object);
  /// Uninitialised. uint8 stands in for every type that is not dense.
  static Array allocate(Library library, const Dims& shape, DType type);

  const nb::object& object() const { return object_; }
  Library library() const { return library_; }
  const Dims& shape() const { return shape_; }

  uint8_t* data() const { return data_; }
  int64_t stride(int axis) const { return strides_[axis]; }

  DType float_type() const;
  /// A float type, int8 or int32.
  DType dense_type() const;
  void require_bytes() const;
  void require_writable() const;
  /// No two elements share memory.
  void require_apart(DType type) const;
  void require_rank(int least, int most) const;
  void require_shape(const Dims& expected) const;
  /// Lets autograd notice that a tensor which it saved has changed.
  void mark_written() const;
  /// Flattened.
  std::vector<int64_t> integers();

  /// Nothing if the strides do not allow the fold.
  std::optional<View> try_view(DType type, Fold fold) const;
  /// Replaces the array by a copy if need be.
  View view(DType type, Fold fold);

 private:
  void import_numpy();
  void import_torch();
  void set_rank(int rank);
  [[noreturn]] void fail_type(const char* expected) const;

  const char* name_;
  nb::object object_;
  Library library_ = Library::kNumpy;
  std::optional<DType> type_;  // kE8M0 for uint8
  bool is_int64_ = false;
  bool writable_ = true;
  uint8_t* data_ = nullptr;
  Dims shape_;
  std::array<int64_t, kMaxRank> strides_{};  // in bytes
};

/// Call once, before any Array is made.
void initialise_numpy();

std::string class_of(nb::handle object);

}  // namespace cubemm::python

#include "array.hpp"

#include <nanobind/ndarray.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <cstring>

#include "cubemm/core/buffer.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/device/limits.hpp"

namespace cubemm::python {

namespace {

// Set under the GIL and kept for the life of the process.
int numpy_bfloat16 = 0;

struct Torch {
  nb::handle tensor;
  nb::handle to_dlpack;
  nb::handle is_neg;
  nb::handle new_empty;
  /// Empty CPU tensors: new_empty on one is the quickest way to allocate its type.
  nb::handle float32, float16, bfloat16, uint8;
};

/// Null until the program has imported PyTorch, since only then can it hold a tensor.
const Torch* torch() {
  static Torch api;
  if (api.tensor) return &api;
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module || module.is_none()) return nullptr;
  const auto keep = [](nb::object object) { return object.release(); };
  const auto empty = [&](const char* type) {
    return keep(
        module.attr("empty")(0, nb::arg("dtype") = module.attr(type), nb::arg("device") = "cpu"));
  };
  const nb::object tensor = module.attr("Tensor");
  api = {keep(tensor),
         keep(nb::module_::import_("torch.utils.dlpack").attr("to_dlpack")),
         keep(tensor.attr("is_neg")),
         keep(tensor.attr("new_empty")),
         empty("float32"),
         empty("float16"),
         empty("bfloat16"),
         empty("uint8")};
  return &api;
}

/// Axes `first` to `last` as one, whose stride is missing if they do not step evenly.
struct FoldedAxes {
  FoldedAxes(const Dims& shape, const int64_t* strides, int first, int last) {
    for (int axis = last - 1; axis >= first; --axis) {
      if (shape.extents[axis] == 1) continue;
      if (count == 1) stride = strides[axis];
      if (stride && strides[axis] != *stride * count) stride.reset();
      count *= shape.extents[axis];
    }
    if (count == 0) stride = 0;
  }

  int64_t count = 1;
  std::optional<int64_t> stride = 0;
};

}  // namespace

void initialise_numpy() {
  if (_import_array() < 0) throw nb::python_error();
  const nb::object bfloat16 = nb::module_::import_("ml_dtypes").attr("bfloat16");
  numpy_bfloat16 = nb::cast<int>(nb::module_::import_("numpy").attr("dtype")(bfloat16).attr("num"));
}

std::string class_of(nb::handle object) { return nb::inst_name(object).c_str(); }

Dims Dims::with_last(int64_t extent) const {
  Dims changed = *this;
  changed.extents[rank - 1] = extent;
  return changed;
}

nb::tuple Dims::tuple() const {
  nb::list items;
  for (int axis = 0; axis < rank; ++axis) items.append(extents[axis]);
  return nb::tuple(items);
}

std::string Dims::text() const { return nb::repr(nb::list(tuple())).c_str(); }

Array::Array(const char* name, nb::handle object) : name_(name), object_(nb::borrow(object)) {
  if (PyArray_Check(object.ptr())) {
    import_numpy();
  } else if (const Torch* api = torch(); api != nullptr && nb::isinstance(object, api->tensor)) {
    import_torch();
  } else {
    fail<TypeError>(name, " is a ", class_of(object), "; expected a NumPy array or a CPU tensor");
  }
}

void Array::set_rank(int rank) {
  if (rank > kMaxRank) fail(name_, " has ", rank, " axes; expected at most ", kMaxRank);
  shape_.rank = rank;
}

void Array::import_numpy() {
  auto* array = reinterpret_cast<PyArrayObject*>(object_.ptr());
  writable_ = PyArray_ISWRITEABLE(array) && PyArray_ISNOTSWAPPED(array);
  if (!PyArray_ISNOTSWAPPED(array)) {
    object_ = object_.attr("astype")(object_.attr("dtype").attr("newbyteorder")());
    array = reinterpret_cast<PyArrayObject*>(object_.ptr());
  }
  const int type = PyArray_TYPE(array);
  const int64_t integer_bytes = PyArray_ISSIGNED(array) ? PyArray_ITEMSIZE(array) : 0;
  element_ = type == NPY_FLOAT32      ? Element::kFloat32
             : type == NPY_FLOAT16    ? Element::kFloat16
             : type == numpy_bfloat16 ? Element::kBFloat16
             : type == NPY_UINT8      ? Element::kUint8
             : integer_bytes == 4     ? Element::kInt32
             : integer_bytes == 8     ? Element::kInt64
                                      : Element::kOther;
  data_ = static_cast<uint8_t*>(PyArray_DATA(array));
  set_rank(PyArray_NDIM(array));
  std::copy_n(PyArray_DIMS(array), shape_.rank, shape_.extents.begin());
  std::copy_n(PyArray_STRIDES(array), shape_.rank, strides_.begin());
}

void Array::import_torch() {
  library_ = Library::kTorch;
  // DLPack cannot say that a view is lazily negated.
  if (torch()->is_neg(object_).is(Py_True)) {
    object_ = object_.attr("resolve_neg")();
    writable_ = false;
  }
  nb::object capsule;
  try {
    capsule = torch()->to_dlpack(object_);
  } catch (const nb::python_error& error) {
    fail<TypeError>(name_, " cannot be read (", nb::str(error.value()).c_str(),
                    "); expected a strided CPU tensor");
  }
  const auto& tensor =
      *static_cast<const nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (tensor.device.device_type != nb::device::cpu::value) {
    fail<TypeError>(name_, " is on ", nb::str(object_.attr("device")).c_str(),
                    "; expected the CPU");
  }
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return tensor.dtype.code == static_cast<uint8_t>(code) && tensor.dtype.bits == bits;
  };
  element_ = is(Code::Float, 32)    ? Element::kFloat32
             : is(Code::Float, 16)  ? Element::kFloat16
             : is(Code::Bfloat, 16) ? Element::kBFloat16
             : is(Code::UInt, 8)    ? Element::kUint8
             : is(Code::Int, 32)    ? Element::kInt32
             : is(Code::Int, 64)    ? Element::kInt64
                                    : Element::kOther;
  data_ = static_cast<uint8_t*>(tensor.data) + tensor.byte_offset;
  set_rank(tensor.ndim);
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    shape_.extents[axis] = tensor.shape[axis];
    strides_[axis] = tensor.strides[axis] * (tensor.dtype.bits / 8);
  }
}

Array Array::allocate(Library library, const Dims& shape, DType type) {
  const std::array<int64_t, kMaxRank> no_strides{};
  const int64_t rows = FoldedAxes(shape, no_strides.data(), 0, shape.rank - 1).count;
  check_size("the result", 1, rows, shape.last());
  const auto choose = [&](auto float32, auto float16, auto bfloat16, auto bytes) {
    return type == DType::kFloat32    ? float32
           : type == DType::kFloat16  ? float16
           : type == DType::kBFloat16 ? bfloat16
                                      : bytes;
  };
  if (library == Library::kTorch) {
    const Torch& api = *torch();
    const nb::handle like = choose(api.float32, api.float16, api.bfloat16, api.uint8);
    Array array("out", api.new_empty(like, shape.tuple()));
    advise_huge_pages(array.data_, rows * shape.last() * storage_bytes(type, 1));  // as NumPy does
    return array;
  }
  const int number = choose(int{NPY_FLOAT32}, int{NPY_FLOAT16}, numpy_bfloat16, int{NPY_UINT8});
  const nb::object object = nb::steal(PyArray_SimpleNew(shape.rank, shape.extents.data(), number));
  if (!object) throw nb::python_error();
  return {"out", object};
}

void Array::fail_type(const char* expected) const {
  fail<TypeError>(name_, " is ", nb::str(object_.attr("dtype")).c_str(), "; expected ", expected);
}

DType Array::float_type() const {
  if (element_ == Element::kFloat32) return DType::kFloat32;
  if (element_ == Element::kFloat16) return DType::kFloat16;
  if (element_ == Element::kBFloat16) return DType::kBFloat16;
  fail_type("float32, float16 or bfloat16");
}

void Array::require_bytes() const {
  if (element_ != Element::kUint8) fail_type("uint8");
}

void Array::require_writable() const {
  if (!writable_) fail(name_, " is read-only, byte-swapped or negated; expected a writable array");
}

void Array::require_rank(int least, int most) const {
  if (shape_.rank >= least && shape_.rank <= most) return;
  const char* bound = least == most ? "" : shape_.rank < least ? "at least " : "at most ";
  const int rank = shape_.rank < least ? least : most;
  fail(name_, " has shape ", shape_.text(), "; expected ", bound, rank,
       rank == 1 ? " axis" : " axes");
}

void Array::require_shape(const Dims& expected) const {
  if (shape_ != expected) fail(name_, " has shape ", shape_.text(), "; expected ", expected.text());
}

std::vector<int64_t> Array::integers() const {
  require_rank(1, 1);
  if (element_ != Element::kInt32 && element_ != Element::kInt64) {
    std::vector<int64_t> values;
    for (const nb::handle item : object_.attr("tolist")()) {
      if (!PyLong_CheckExact(item.ptr()) || !nb::try_cast(item, values.emplace_back())) {
        fail_type("integers that fit int64");
      }
    }
    return values;
  }
  std::vector<int64_t> values(shape_.last());
  const uint8_t* at = data_;
  for (int64_t& value : values) {
    int32_t narrow = 0;
    element_ == Element::kInt32 ? std::memcpy(&narrow, at, 4) : std::memcpy(&value, at, 8);
    value += narrow;
    at += strides_[0];
  }
  return values;
}

std::optional<View> Array::try_view(DType type, Fold fold) const {
  require_rank(1, kMaxRank);
  const int last = shape_.rank - 1;
  const int first_row_axis = fold == Fold::kRows ? 0 : std::max(0, last - 1);
  const FoldedAxes groups(shape_, strides_.data(), 0, first_row_axis);
  const FoldedAxes rows(shape_, strides_.data(), first_row_axis, last);
  check_size(name_, groups.count, rows.count, shape_.last());
  if (!groups.stride || !rows.stride) return std::nullopt;
  return View{data_,         type,           groups.count, rows.count,
              shape_.last(), *groups.stride, *rows.stride, strides_[last]};
}

View Array::view(DType type, Fold fold) {
  if (const auto direct = try_view(type, fold)) return *direct;
  *this = Array(name_, object_.attr(library_ == Library::kTorch ? "contiguous" : "copy")());
  return try_view(type, fold).value();
}

}  // namespace cubemm::python

// Arguments for any op, guessed from the names and types in its schema. Most guesses are refused.

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "frit/ir/error.h"
#include "frit/tests/fuzz/pool.h"

namespace frit::fuzz {
namespace {

bool HasAny(std::string_view name, std::string_view parts) {
  const std::vector<std::string_view> list = absl::StrSplit(parts, ' ');
  return std::ranges::any_of(list,
                             [&](std::string_view part) { return absl::StrContains(name, part); });
}

class Guesser {
 public:
  Guesser(const OpDef& def, Pool& pool) : def_(def), pool_(pool), dice_(pool.dice) {
    first_ = dice_.OneIn(2) ? pool.Recent()
                            : pool.Leaf({dice_.OneIn(3) ? pool.AnyDType() : pool.UsualDType(),
                                         pool.AnyShape(dice_.Below(6))});
    for (const int64_t count : {1, 2, 3}) {
      if (absl::StrContains(def.name(), absl::StrCat(count, "d"))) spatial_ = count;
    }
  }

  Argument For(const Schema::Parameter& parameter) {
    const std::string& name = parameter.name;
    const std::string& type = parameter.type;
    if (name == "stream" || type == "Any") return parameter.default_value.value_or(Argument());
    // A guess would not sort the sequence.
    if (name == "sorter") return {};
    if (parameter.default_value && dice_.OneIn(2)) return *parameter.default_value;
    if (parameter.takes_none && dice_.OneIn(3)) return {};
    if (type == "Operand" && has_used_first_ && dice_.OneIn(2)) return Number();
    if (type == "Tensor" || type == "Operand") return WithinDomain(name, Operand(name));
    if (type == "Tensor[]" || type == "Tensor?[]") {
      Values list(1 + dice_.Below(3));
      for (Value& value : list)
        value = type == "Tensor?[]" && dice_.OneIn(3) ? Value() : Operand(name);
      return list;
    }
    if (type == "Scalar") return Number();
    if (type == "bool") return dice_.OneIn(2);
    if (type == "int") return Integer(name);
    if (type == "float")
      return name == "eps" ? 1e-3 : dice_.Pick<double>({0, 0.25, 0.5, 1, 1, 2, 3, -1.5});
    if (type == "DType") return dice_.OneIn(2) ? pool_.UsualDType() : pool_.AnyDType();
    if (type == "int[]") return Integers(name);
    if (type == "float[]") return Floats(spatial_, dice_.Pick<double>({0.5, 1.5, 2}));
    Require(type == "str", "cannot guess a ", type);
    return dice_.Pick<std::string>(
        {"none",      "tanh",     "floor", "trunc", "add",  "mul",    "multiply", "max", "min",
         "sum",       "prod",     "mean",  "amax",  "amin", "assign", "ij",       "xy",  "reflect",
         "replicate", "circular", "same",  "valid", "left", "right",  "relu"});
  }

 private:
  Scalar Number() {
    if (pool_.style().marks_sizes && dice_.OneIn(4)) return pool_.Size();
    if (dice_.OneIn(30)) return dice_.Pick<Scalar>({NAN, INFINITY, -INFINITY, -0.0, true});
    return dice_.Pick<Scalar>({0, 1, 1, 2, 3, -1, -2, 6, 0.5, 0.125, 1.0, 2.0, -1.5, 0.3});
  }

  int64_t OutputSize() { return pool_.style().marks_sizes ? pool_.Size() : 1 + dice_.Below(7); }
  int64_t Axis() { return first_.rank() == 0 ? 0 : dice_.Below(2 * first_.rank()) - first_.rank(); }
  int64_t SizeOfFirst() { return first_.rank() == 0 ? 1 : first_.size(Axis()); }

  int64_t Integer(std::string_view name) {
    if (HasAny(name, "dim axis source destination") && !dice_.OneIn(8)) return Axis();
    return dice_.OneIn(5) ? SizeOfFirst() : dice_.Pick<int64_t>({0, 1, 1, 2, 2, 3, -1, 5});
  }

  Ints SomeAxes(int64_t count) {
    Ints axes = Iota(first_.rank());
    for (int64_t index = 1; index < std::ssize(axes); ++index)
      std::swap(axes[index], axes[dice_.Below(index + 1)]);
    axes.resize(std::min(count, first_.rank()));
    return axes;
  }

  // Of the same elements, or with axes that are broadcast.
  Shape RelatedShape() {
    Shape shape;
    if (dice_.OneIn(2)) {
      shape = first_.shape();
      shape.insert(shape.begin(), dice_.Below(2), 1);
      std::ranges::replace(shape, 1, 1 + dice_.Below(4));
      return shape;
    }
    int64_t left = first_.num_elements();
    for (int64_t tries = dice_.Below(6); tries > 0 && left > 0; --tries) {
      if (const int64_t size = pool_.Size(); size > 0 && left % size == 0)
        left /= shape.emplace_back(size);
    }
    shape.insert(shape.begin() + dice_.Below(std::ssize(shape) + 1), left);
    return shape;
  }

  Ints Integers(std::string_view name) {
    if (HasAny(name, "dim axes source destination layout")) {
      return SomeAxes(dice_.OneIn(2) ? first_.rank() : 1 + dice_.Below(2));
    }
    if (name == "normalized_shape") return first_.rank() == 0 ? Ints() : Ints{first_.size(-1)};
    if (name == "size" || name == "shape") {
      if (spatial_ == 0 && def_.name() != "pool2d")
        return dice_.OneIn(4) ? pool_.AnyShape(dice_.Below(4)) : RelatedShape();
    }
    const int64_t count = spatial_ > 0
                              ? spatial_ * (dice_.OneIn(4) ? 2 : 1)
                              : dice_.Pick<int64_t>({first_.rank(), first_.rank(), 1, 2, 4});
    Ints list(count);
    for (int64_t& entry : list) {
      entry = HasAny(name, "pad before after start") ? dice_.Pick<int64_t>({0, 0, 1, 1, 2})
              : name == "output_size"                ? OutputSize()
              : HasAny(name, "step shift")           ? dice_.Pick<int64_t>({1, 1, 2, -1, -3})
                                                     : dice_.Pick<int64_t>({1, 1, 2, 2, 3});
    }
    return list;
  }

  Value Operand(std::string_view name) {
    const bool is_mask = HasAny(name, "mask condition");
    const bool is_index = HasAny(name, "index indices offsets sorter");
    if (!is_mask && !is_index && !std::exchange(has_used_first_, true)) return first_;
    Shape shape = first_.shape();
    switch (dice_.Below(def_.traits & kElementwise ? 3 : 8)) {
      case 0:
        shape.erase(shape.begin(), shape.begin() + dice_.Below(first_.rank() + 1));
        for (int64_t& size : shape) size = dice_.OneIn(3) ? 1 : size;
        break;
      case 3:
      case 4:
        shape = {first_.rank() >= 2 && dice_.OneIn(2) ? first_.size(1) : SizeOfFirst()};
        break;
      case 5:
        if (!shape.empty()) shape[NormalizeAxis(Axis(), first_.rank())] = pool_.Size();
        break;
      case 6:
        if (shape.size() >= 2) shape.end()[-2] = std::exchange(shape.back(), pool_.Size());
        break;
      case 7:
        shape = pool_.AnyShape(dice_.Below(3));
        break;
      default:
        break;
    }
    if (is_index || (name == "target" && HasAny(def_.name(), "nll cross_entropy_loss"))) {
      const int64_t least = first_.rank() == 0 ? 1 : std::ranges::min(first_.shape());
      return pool_.Leaf({DType::kI64, shape}, Pool::kAny, std::max<int64_t>(least, 1));
    }
    if (is_mask && !dice_.OneIn(5)) return pool_.OfType({DType::kBool, shape});
    const DType dtype = dice_.OneIn(8) ? pool_.AnyDType() : first_.dtype();
    if (HasAny(name, "weight bias running")) return pool_.Leaf({dtype, shape}, Pool::kWeight);
    return pool_.OfType({dtype, shape});
  }

  // The bits of a NaN and a search of an unsorted sequence have no one answer, and a polynomial
  // takes a step for each degree.
  Value WithinDomain(std::string_view name, Value x) const {
    constexpr int kHighestDegree = 100;
    if (name == "n" && absl::StrContains(def_.name(), "polynomial"))
      return Call(x.module(), "aten.clamp_max.default", {x, kHighestDegree});
    const bool reads_bits = HasAny(def_.name(), "bitcast view.dtype view_copy.dtype");
    if (!reads_bits && name != "sorted_sequence" && name != "boundaries" && name != "bins")
      return x;
    x = Call(x.module(), "aten.nan_to_num.default", {x});
    if (reads_bits) return x;
    return Call(x.module(), "aten.sort.default", {x}).producer()->result(0);
  }

  const OpDef& def_;
  Pool& pool_;
  Dice& dice_;
  Value first_;
  bool has_used_first_ = false;
  // The number of spatial axes that the op's name gives, or 0.
  int64_t spatial_ = 0;
};

}  // namespace

void AddByGuessing(const OpDef& def, Pool& pool) {
  Guesser guesser(def, pool);
  Arguments arguments;
  for (const Schema::Parameter& parameter : def.schema.parameters())
    arguments.push_back(guesser.For(parameter));
  pool.module().Create(def, std::move(arguments));
}

}  // namespace frit::fuzz

// Discrete Fourier transforms, by Eigen's FFT.

#include <algorithm>
#include <bit>
#include <complex>
#include <memory>
#include <numbers>
#include <unsupported/Eigen/FFT>

#include "frit/frontend/host_ops/families.h"

namespace frit::frontend {
namespace {

using primitives::Joined;

// Eigen spends p operations on each element for each prime factor p of the length.
bool HasLargeFactor(int64_t length) {
  constexpr int64_t kLargestFactor = 61;
  for (int64_t factor = 2; factor <= kLargestFactor; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length > 1;
}

// Transforms of one length. A length with a large prime factor becomes a convolution with a chirp,
// as in Bluestein's method, whose transforms have a power of two as their length.
template <typename T>
class Transform {
 public:
  using Complex = std::complex<T>;

  // Working out the twiddle factors costs as much as a transform, so each thread keeps its last.
  static Transform& Of(int64_t length) {
    thread_local std::unique_ptr<Transform> last;
    if (last == nullptr || last->length_ != length) last = std::make_unique<Transform>(length);
    return *last;
  }

  explicit Transform(int64_t length) : length_(length) {
    fft_.SetFlag(Eigen::FFT<T>::Unscaled);
    fft_.SetFlag(Eigen::FFT<T>::HalfSpectrum);
    if (!HasLargeFactor(length)) return;
    const int64_t padded = std::bit_ceil<uint64_t>(2 * length - 1);
    signal_.resize(padded);
    spectrum_.resize(padded);
    filter_.resize(padded);
    for (int64_t k = 0; k < length; ++k) {
      const double turns = static_cast<double>(k * k % (2 * length)) / static_cast<double>(length);
      chirp_.emplace_back(std::polar(1.0, -std::numbers::pi * turns));
      signal_[k] = signal_[(padded - k) % padded] = std::conj(chirp_[k]) / static_cast<T>(padded);
    }
    fft_.fwd(filter_.data(), signal_.data(), padded);
  }

  void Run(const Complex* from, Complex* to, bool inverse) {
    if (length_ == 1) return void(*to = *from);
    if (!chirp_.empty()) return Convolve(from, to, length_, inverse);
    inverse ? fft_.inv(to, from, length_) : fft_.fwd(to, from, length_);
  }

  void Run(const T* from, Complex* to, bool) {
    if (length_ == 1) return void(*to = *from);
    if (!chirp_.empty()) return Convolve(from, to, length_ / 2 + 1, false);
    fft_.fwd(to, from, length_);
  }

 private:
  template <typename Element>
  void Convolve(const Element* from, Complex* to, int64_t count, bool inverse) {
    const auto turned = [inverse](Complex x) { return inverse ? std::conj(x) : x; };
    std::ranges::fill(signal_, 0);
    for (int64_t k = 0; k < length_; ++k) signal_[k] = turned(from[k]) * chirp_[k];
    fft_.fwd(spectrum_.data(), signal_.data(), std::ssize(signal_));
    std::ranges::transform(spectrum_, filter_, spectrum_.begin(), std::multiplies());
    fft_.inv(signal_.data(), spectrum_.data(), std::ssize(signal_));
    for (int64_t k = 0; k < count; ++k) to[k] = turned(signal_[k] * chirp_[k]);
  }

  int64_t length_;
  Eigen::FFT<T> fft_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
  std::vector<Complex> signal_;
  std::vector<Complex> spectrum_;
};

bool IsReal(const Op& op) { return op.def().name() == kRealFft; }

SymbolicTypes Infer(const Op& op) {
  // Eigen counts in an int, and Bluestein's method needs up to four times the length.
  constexpr int64_t kLongest = 1 << 28;
  const Value x = op.operand(0);
  const Sizes rows = LeadingSizes(x, IsReal(op) ? 1 : 2);
  Require(IsReal(op) || x.dim(-1) == 2, "needs a last axis of two, not ", x);
  const Size length = x.dim(std::ssize(rows));
  Require(length >= 1 && length <= kLongest, "the length must be from 1 to 2^28, not ", length);
  return {{RequireF32OrF64(x), Joined(rows, {IsReal(op) ? length / 2 + 1 : length, 2})}};
}

template <typename T, typename Element>
HostWork PlanOf(const Op& op) {
  const int64_t length = op.operand(0).size(op.result().rank() - 2);
  return {NumLeading(op.result(), 2), 64 * length,
          [length, count = op.result().size(-2), inverse = !IsReal(op) && op["inverse"].boolean()](
              HostBuffers buffers, int64_t first, int64_t end) {
            Transform<T>& transform = Transform<T>::Of(length);
            for (int64_t row = first; row < end; ++row) {
              transform.Run(As<Element>(buffers[0]) + row * length,
                            As<std::complex<T>>(buffers[1]) + row * count, inverse);
            }
          }};
}

HostWork Plan(const Op& op) {
  if (op.result().dtype() == DType::kF32)
    return IsReal(op) ? PlanOf<float, float>(op) : PlanOf<float, std::complex<float>>(op);
  return IsReal(op) ? PlanOf<double, double>(op) : PlanOf<double, std::complex<double>>(op);
}

}  // namespace

std::vector<HostOp> FourierOps() {
  return {{"fft(Tensor x, bool inverse=False)", Infer, Plan}, {"real_fft(Tensor x)", Infer, Plan}};
}

}  // namespace frit::frontend

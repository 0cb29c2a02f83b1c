#include "frit/backends/cpu/quantized/kernels.h"

#include <random>

#include "absl/strings/substitute.h"
#include "frit/backends/cpu/libraries/test_case.h"
#include "frit/backends/cpu/quantized/ops.h"
#include "frit/runtime/architecture.h"
#include "gtest/gtest.h"

namespace frit::cpu::quantized {

extern const Routines kEmulatedAvxVnniRoutines;
extern const Routines kEmulatedAvx512VnniRoutines;

namespace {

using absl::Substitute;

void FillBytes(const Tensor& tensor, const std::function<int(std::mt19937&)>& draw) {
  std::mt19937 engine(tensor.num_elements());
  std::generate_n(tensor.data<uint8_t>(), tensor.num_elements(), [&] { return draw(engine); });
}

// Its bytes take every value.
struct ByteCase : Case {
  ByteCase(std::string_view inputs, std::string_view call, std::string_view results = "%r")
      : Case(inputs, call, results) {
    for (const Tensor& input : this->inputs()) {
      if (frontend::IsByte(input.dtype()))
        FillBytes(input, [](std::mt19937& engine) { return engine() % 256; });
    }
  }

  void ExpectSameOnEverySet(bool has_same_bits = true) const {
    std::vector<const Routines*> sets = {&kAvx2Routines, &kEmulatedAvxVnniRoutines,
                                         &kEmulatedAvx512VnniRoutines};
    if (runtime::HasNarrowByteDots()) sets.push_back(&kAvxVnniRoutines);
    if (runtime::HasWideByteDots()) sets.push_back(&kAvx512VnniRoutines);
    Tensors first;
    int threads = 0;
    for (const Routines* routines : sets) {
      const hlir::BuildOptions options{.pool = runtime::SharedThreadPool(++threads)};
      const auto build = op().Is(kIntegerLayer) ? BuildIntegerLayer : BuildGroupedLinear;
      const Tensors results = ExpectRight(build(op(), *routines, options), threads);
      if (first.empty()) first = results;
      EXPECT_TRUE(!has_same_bits || results == first) << op().Describe() << " on set " << threads;
    }
  }
};

TEST(GroupedLinear, IsRightForEachWidthAndNumberOfRows) {
  for (const int bits : {4, 8}) {
    for (const int rows : {1, 3, 4, 19}) {
      for (const char* options :
           {"rounds_x=True", "rounds_x=True, rotated=True", "rounds_x=False"}) {
        const ByteCase test(
            Substitute(
                "%x: f32[$0,128], %wc: u8[139,$1], %ws: bf16[139,4], %b: f32[139], %s: f32[$0,139]",
                rows, 16 * bits),
            Substitute("grouped_linear(x=%x, codes=[%wc], scales=[%ws], zeros=[None], "
                       "factors=[None], biases=[%b], residuals=[%s], bits=$0, $1)",
                       bits, options));
        test.ExpectSameOnEverySet(/*has_same_bits=*/test.op()["rounds_x"].boolean());
      }
    }
  }
}

TEST(GroupedLinear, TakesZerosLongGroupsFactorsAndSeveralMembers) {
  for (const int rows : {2, 13}) {
    ByteCase(Substitute("%x: f32[$0,1280], %wc: u8[70,640], %ws: f32[70,20], %wz: u8[70,20], %wd: "
                        "u8[16,640], %wt: f16[16,20], %f: f32[1280]",
                        rows),
             "grouped_linear(x=%x, codes=[%wc, %wd], scales=[%ws, %wt], zeros=[%wz, None], "
             "factors=[None, %f], biases=[None, None], "
             "residuals=[None, None], bits=4, group_size=64, rounds_x=True, activation='relu')",
             "%p, %q")
        .ExpectSameOnEverySet();
  }
}

TEST(GroupedEmbedding, IsRight) {
  for (const char* format : {"%wc: u8[37,64], %ws: bf16[37,2]", "%wc: u8[37,32], %ws: f32[37,2]"}) {
    const bool is_wide = std::string_view(format).find("64") != std::string_view::npos;
    ByteCase(absl::StrCat("%i: i64[2,5], ", format),
             Substitute("grouped_embedding(indices=%i, codes=%wc, scales=%ws, bits=$0, rotated=$1)",
                        is_wide ? 8 : 4, is_wide ? "True" : "False"))
        .ExpectRight(std::string(kGroupedEmbedding));
  }
}

// AVX2 takes another path for each spread of x about its zero point, and each could saturate.
TEST(IntegerLayer, SumsAreExactAtEverySpreadOfX) {
  for (const int zero : {0, 3, 128, 255}) {
    for (const int spread : {15, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255}) {
      const ByteCase test("%x: u8[14,1101], %w: i8[150,1101]",
                          Substitute("integer_layer(x=%x, weight=%w, x_zero=$0)", zero));
      FillBytes(test.inputs()[0], [&](std::mt19937& engine) -> int {
        if (engine() % 300 == 0) return static_cast<int>(engine() % 256);
        return std::clamp(zero + (engine() % 4 == 0 ? -spread : spread) * (zero < 255 ? 1 : -1), 0,
                          255);
      });
      FillBytes(test.inputs()[1], [&](std::mt19937& engine) {
        return spread % 2 == 0 || engine() % 9 == 0 ? 128 : 127;
      });
      spread == 15 ? test.ExpectSameOnEverySet() : test.ExpectRight(std::string(kIntegerLayer));
    }
  }
}

TEST(IntegerLayer, TakesSignedBytesAndZeroPointsThatVary) {
  for (const int rows : {1, 3, 40}) {
    ByteCase(
        Substitute("%x: i8[$0,67], %w: i8[35,67], %z: i8[], %wz: i8[35], %s: f32[35], %t: f32[], "
                   "%b: f32[35]",
                   rows),
        "integer_layer(x=%x, weight=%w, x_zero=%z, weight_zero=%wz, scale=%s, x_scale=%t, bias=%b)")
        .ExpectSameOnEverySet();
  }
}

TEST(IntegerLayer, ConvolvesWithEachWindow) {
  for (const auto& [weight, window] : std::initializer_list<Text>{
           {"40,1,1,24", ""},
           {"40,1,1,24", ", stride=[2,2]"},
           {"40,3,3,24", ", pad_before=[1,1], pad_after=[1,1]"},
           {"40,5,5,24", ", pad_before=[2,0], pad_after=[1,3], stride=[2,1]"},
           {"40,2,3,24", ", dilation=[3,2], pad_before=[1,1]"},
           {"40,3,1,6", ", groups=4, dilation=[2,1]"},
           {"24,3,3,1", ", groups=24, pad_before=[1,1], pad_after=[1,1]"},
           {"24,3,3,1", ", groups=24, stride=[2,2]"},
           {"24,5,2,1", ", groups=24, dilation=[1,3], pad_after=[2,2]"}}) {
    for (const int zero : {0, 77}) {
      ByteCase(Substitute("%x: u8[2,9,11,24], %w: i8[$0]", weight),
               Substitute("integer_layer(x=%x, weight=%w, x_zero=$0$1)", zero, window))
          .ExpectSameOnEverySet();
    }
  }
}

// Pixels go eight, four or one at a time, and channels a vector at a time.
TEST(IntegerLayer, ConvolvesDepthwiseAtEachWidth) {
  for (const int width : {3, 7, 19}) {
    for (const char* stride : {"[1,1]", "[2,2]"}) {
      ByteCase(Substitute("%x: i8[1,10,$0,85], %w: i8[85,3,3,1], %wz: i8[85]", width),
               Substitute("integer_layer(x=%x, weight=%w, x_zero=-3, weight_zero=%wz, groups=85, "
                          "pad_before=[1,1], pad_after=[1,1], stride=$0)",
                          stride))
          .ExpectSameOnEverySet();
    }
  }
}

// Powers of two leave no rounding but the last, so the bytes must equal the interpreter's.
TEST(IntegerLayer, GivesBytes) {
  for (const char* result :
       {"result_dtype=u8, result_zero=9", "result_dtype=i8, result_zero=-20"}) {
    for (const char* stages :
         {"", ", activation='relu'", ", residual=%r, residual_scale=0.5, residual_zero=3",
          ", residual=%r, rounding_dtype=u8, rounding_scale=4, rounding_zero=100, "
          "activation='relu'"}) {
      for (const int columns : {69, 83, 120}) {
        const ByteCase test(
            Substitute("%x: u8[21,20], %w: i8[$0,20], %s: f32[$0], %b: f32[$0], %r: u8[21,$0]",
                       columns),
            Substitute("integer_layer(x=%x, weight=%w, x_zero=128, scale=%s, bias=%b, "
                       "result_scale=2, $0$1)",
                       result, stages),
            "%y");
        for (int column = 0; column < columns; ++column) {
          test.elements(2)[column] = column == 5 ? 0x1p30f : 0x1p-7f;
          test.elements(3)[column] = static_cast<float>(column - 40);
        }
        test.ExpectSameOnEverySet();
      }
    }
  }
}

}  // namespace
}  // namespace frit::cpu::quantized

// Embeds two sentences with MiniLM, through ONNX Runtime's own C++ headers.

#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <thread>
#include <vector>

static void describe(const std::string& name, const Ort::TypeInfo& type) {
    auto tensor = type.GetTensorTypeAndShapeInfo();
    std::cout << name << " of type " << tensor.GetElementType() << ":";
    for (int64_t extent : tensor.GetShape()) std::cout << " " << extent;
    std::cout << "\n";
}

static void print(const Ort::Value& value) {
    size_t count = value.GetTensorTypeAndShapeInfo().GetElementCount();
    for (size_t at = 0; at < count; ++at) std::cout << value.GetTensorData<float>()[at] << " ";
}

static void embed(const char* path) {
    Ort::Env environment;
    environment.DisableTelemetryEvents();
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
    Ort::Session session(environment, path, options);
    Ort::AllocatorWithDefaultOptions allocator;
    std::cout << session.GetModelMetadata().GetProducerNameAllocated(allocator).get() << "\n";
    for (size_t at = 0; at < session.GetInputCount(); ++at)
        describe(session.GetInputNames()[at], session.GetInputTypeInfo(at));
    describe(session.GetOutputNames()[0], session.GetOutputTypeInfo(0));

    const char* names[] = {"input_ids", "attention_mask", "token_type_ids"};
    const char* output = "last_hidden_state";
    std::vector<int64_t> data[] = {
        {101, 7592, 2088, 102, 101, 4937, 102, 0}, {1, 1, 1, 1, 1, 1, 1, 0}, {0, 0, 0, 0, 0, 0, 0, 0}};
    int64_t shape[] = {2, 4, 384};
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    std::vector<Ort::Value> inputs;
    for (auto& items : data)
        inputs.push_back(Ort::Value::CreateTensor(memory, items.data(), items.size(), shape, 2));

    try {
        session.Run({}, names, inputs.data(), 0, &output, 0);
    } catch (const Ort::Exception& error) {
        std::cout << "a run for no output gives the code " << error.GetOrtErrorCode() << "\n";
    }

    // One thread runs plainly, while this one has the result written into its own memory.
    std::vector<Ort::Value> plain;
    std::thread other([&] { plain = session.Run({}, names, inputs.data(), 3, &output, 1); });
    std::vector<float> room(2 * 4 * 384);
    auto bound = Ort::Value::CreateTensor(memory, room.data(), room.size(), shape, 3);
    Ort::IoBinding binding(session);
    for (size_t at = 0; at < 3; ++at) binding.BindInput(names[at], inputs[at]);
    binding.BindOutput(output, bound);
    session.Run({}, binding);
    other.join();
    std::cout << binding.GetOutputNames()[0] << "\n";
    std::cout.precision(9);
    print(plain[0]);
    print(binding.GetOutputValues()[0]);
}

int main(int, char** arguments) {
    try {
        embed(arguments[1]);
    } catch (const Ort::Exception& error) {
        std::cerr << error.what() << "\n";
        return 1;
    }
}

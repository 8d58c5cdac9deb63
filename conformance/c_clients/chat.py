"""Has a greedy chat of two turns with a language model's folder, through onnxruntime-genai."""

import json
import sys

import onnxruntime_genai as genai

QUESTIONS = "What is the capital of France?", "Name three things to see there."
MOST_TOKENS = 40


def chat(folder: str) -> None:
    model = genai.Model(folder)
    tokenizer = genai.Tokenizer(model)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, max_length=512)
    generator = genai.Generator(model, parameters)
    for question in QUESTIONS:
        messages = json.dumps([{"role": "user", "content": question}])
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        generator.append_tokens(tokenizer.encode(prompt))
        logits = generator.get_logits().ravel()
        reply: list[int] = []
        while len(reply) < MOST_TOKENS:
            generator.generate_next_token()
            if generator.is_done():
                break
            reply.append(generator.get_next_tokens()[0])
        print(repr(tokenizer.decode(reply)))
    print(*logits)


if __name__ == "__main__":
    chat(sys.argv[1])

model: synthetic-llm

"""Reading Hugging Face models: their files, their processors and their encoders."""

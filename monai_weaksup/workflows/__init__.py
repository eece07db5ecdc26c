"""One module per command. Each holds the function of the same name that `monai_weaksup` exports."""

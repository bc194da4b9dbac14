channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=26.3.1
- pip:
  - mlflow==3.19.0
  - torch==2.14.1
  - torchvision==0.29.1
  - timm==1.0.32
  - av==18.1.1
  - numba==0.68.1
name: mlflow-env

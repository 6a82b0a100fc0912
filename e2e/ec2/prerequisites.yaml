AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  What the EC2 suite needs beside an EKS cluster: a VPC that stands for the site, peered with the
  cluster's, and a node role for each credential provider.

Parameters:
  ClusterName:
    Type: String
  ClusterVpcId:
    Type: AWS::EC2::VPC::Id
  ClusterVpcCidr:
    Type: String
  ClusterRouteTableId:
    Type: String
    Description: The route table of the cluster's subnets
  ClusterSecurityGroupId:
    Type: AWS::EC2::SecurityGroup::Id
  NodeCidr:
    Type: String
    Default: 10.80.0.0/24
    Description: One of the cluster's remote node networks
  CaCertificate:
    Type: String
    Description: The PEM of a throwaway CA, from which the suite issues node certificates

Resources:
  Vpc:
    Type: AWS::EC2::VPC
    Properties:
      CidrBlock: !Ref NodeCidr
      EnableDnsHostnames: true
      EnableDnsSupport: true
  Subnet:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: !Ref Vpc
      CidrBlock: !Ref NodeCidr
      AvailabilityZone: !Select [0, !GetAZs ""]
  Gateway:
    Type: AWS::EC2::InternetGateway
  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties:
      VpcId: !Ref Vpc
      InternetGatewayId: !Ref Gateway
  Peering:
    Type: AWS::EC2::VPCPeeringConnection
    Properties:
      VpcId: !Ref Vpc
      PeerVpcId: !Ref ClusterVpcId
  RouteTable:
    Type: AWS::EC2::RouteTable
    Properties:
      VpcId: !Ref Vpc
  RouteTableAssociation:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties:
      RouteTableId: !Ref RouteTable
      SubnetId: !Ref Subnet
  RouteToInternet:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties:
      RouteTableId: !Ref RouteTable
      DestinationCidrBlock: 0.0.0.0/0
      GatewayId: !Ref Gateway
  RouteToCluster:
    Type: AWS::EC2::Route
    Properties:
      RouteTableId: !Ref RouteTable
      DestinationCidrBlock: !Ref ClusterVpcCidr
      VpcPeeringConnectionId: !Ref Peering
  RouteToNodes:
    Type: AWS::EC2::Route
    Properties:
      RouteTableId: !Ref ClusterRouteTableId
      DestinationCidrBlock: !Ref NodeCidr
      VpcPeeringConnectionId: !Ref Peering
  NodeSecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Hybrid nodes under test
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 10250, ToPort: 10250, CidrIp: !Ref ClusterVpcCidr}
        - {IpProtocol: "-1", CidrIp: !Ref NodeCidr}
  NodesToCluster:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !Ref ClusterSecurityGroupId
      IpProtocol: tcp
      FromPort: 443
      ToPort: 443
      CidrIp: !Ref NodeCidr

  NodePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: eks:DescribeCluster
            Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - Effect: Allow
            Action: ssm:DescribeInstanceInformation
            Resource: "*"
  SsmRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ssm.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      ManagedPolicyArns:
        - !Ref NodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonSSMManagedInstanceCore
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
  TrustAnchor:
    Type: AWS::RolesAnywhere::TrustAnchor
    Properties:
      Name: !Ref AWS::StackName
      Enabled: true
      Source:
        SourceType: CERTIFICATE_BUNDLE
        SourceData: {X509CertificateData: !Ref CaCertificate}
  CertificateRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: rolesanywhere.amazonaws.com}
            Action: [sts:TagSession, sts:SetSourceIdentity]
            Condition:
              ArnEquals: {aws:SourceArn: !GetAtt TrustAnchor.TrustAnchorArn}
          # A certificate may act only as the node that it names.
          - Effect: Allow
            Principal: {Service: rolesanywhere.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              ArnEquals: {aws:SourceArn: !GetAtt TrustAnchor.TrustAnchorArn}
              StringEquals: {sts:RoleSessionName: "${aws:PrincipalTag/x509Subject/CN}"}
      ManagedPolicyArns:
        - !Ref NodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
  Profile:
    Type: AWS::RolesAnywhere::Profile
    Properties:
      Name: !Ref AWS::StackName
      Enabled: true
      AcceptRoleSessionName: true
      RoleArns: [!GetAtt CertificateRole.Arn]
  SsmAccess:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt SsmRole.Arn
      Type: HYBRID_LINUX
  CertificateAccess:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt CertificateRole.Arn
      Type: HYBRID_LINUX

Outputs:
  SubnetId:
    Value: !Ref Subnet
  SecurityGroupId:
    Value: !Ref NodeSecurityGroup
  SsmRole:
    Value: !Ref SsmRole
  TrustAnchorArn:
    Value: !GetAtt TrustAnchor.TrustAnchorArn
  ProfileArn:
    Value: !GetAtt Profile.ProfileArn
  RoleArn:
    Value: !GetAtt CertificateRole.Arn
